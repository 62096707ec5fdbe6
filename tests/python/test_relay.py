"""Two ranks on one machine. With host ids of their own, NCCL's talk over loopback as two machines would."""

import os
import signal
import subprocess
import sys
import threading

import pytest
from support import PATIENCE, host, pattern

import sennet

pytest.importorskip("torch")
RANK = f'NCCL_HOSTID=host$RANK exec "{sys.executable}" -m sennet.relay camera --to "copy-{{rank}}"'
NETWORK = {"NCCL_SOCKET_IFNAME": "lo", "GLOO_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", "NCCL_RAS_ENABLE": "0"}


def data(i):
    return {"image": pattern(i, 100 + i, 1000), "label": pattern(i, 1).astype("uint8")}


def produce(producer, failure):
    with producer:
        producer.await_consumers(1, PATIENCE)
        for i in range(30):
            producer.send(data(i), user=bytes([i]) * 300, time_ns=i + 1, timeout=PATIENCE)
        if failure:
            producer.fail(failure)


@pytest.mark.parametrize("failure", [None, "the camera is unplugged"])
def test_every_frame_and_the_end_arrive(failure):
    torchrun = "-m torch.distributed.run --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
    command = [sys.executable, *torchrun.split(), "--nproc-per-node", "2", "--no-python", "sh", "-c", RANK]
    producer = sennet.Producer("camera", like=data(30), slots=4, max_user_size=300)
    thread = threading.Thread(target=produce, args=(producer, failure), daemon=True)
    thread.start()
    relay = subprocess.Popen(command, env=os.environ | NETWORK)
    try:
        consumer = sennet.Consumer("copy-1", timeout=PATIENCE)
        for i in range(30):
            with consumer.receive(PATIENCE) as frame:
                assert (frame.sequence, frame.user, frame.time_ns) == (i + 1, bytes([i]) * 300, i + 1)
                assert all((host(frame[name]) == array).all() for name, array in data(i).items())
        with pytest.raises(sennet.PeerGone if failure else sennet.Closed, match=failure):
            consumer.receive(PATIENCE)
        assert relay.wait(PATIENCE) == (1 if failure else 0)
    finally:
        relay.send_signal(signal.SIGTERM)
    thread.join()
