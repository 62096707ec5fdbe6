"""Two machines are played by two folders of names. With host ids of their own, NCCL's ranks talk over loopback."""

import os
import signal
import socket
import subprocess
import sys
import threading

import pytest
from support import PATIENCE, built, host, pattern

import sennet

pytest.importorskip("torch")
NETWORK = {"NCCL_SOCKET_IFNAME": "lo", "GLOO_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", "NCCL_RAS_ENABLE": "0"}


def data(i):
    return {"image": pattern(i, 100 + i, 1000), "label": pattern(i, 1).astype("uint8")}


def produce(producer):
    producer.await_consumers(1, PATIENCE)
    for i in range(30):
        producer.send(data(i), user=bytes([i]) * 300, time_ns=i + 1, timeout=PATIENCE)


@pytest.fixture
def nodes(names):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        meeting = {"HOST": "127.0.0.1", "PET_MASTER_PORT": str(probe.getsockname()[1])}
    torchrun = f'torchrun() {{ exec "{sys.executable}" -m torch.distributed.run "$@"; }}\n'
    command = ["sh", "-c", torchrun + built("manual/python.9.sh").read_text()]
    own = [{"NODE": f"{n}", "NCCL_HOSTID": f"host{n}", "SENNET_DIR": f"{names}/{n}"} for n in (0, 1)]
    started = [subprocess.Popen(command, env=os.environ | NETWORK | meeting | one) for one in own]
    os.makedirs(f"{names}/0", exist_ok=True)
    yield started
    for node in started:
        node.terminate()
        node.wait(PATIENCE)


@pytest.mark.parametrize("ending", ["closed", "failed", "relay killed", "relay interrupted"])
def test_every_frame_and_the_end_arrive(nodes, names, ending):
    about = sennet.Description("application/octet-stream", bytes(range(256)))
    producer = sennet.Producer(f"{names}/0/camera", like=data(30), slots=4, max_user_size=300, description=about)
    thread = threading.Thread(target=produce, args=(producer,), daemon=True)
    thread.start()
    consumer = sennet.Consumer(f"{names}/1/camera", timeout=PATIENCE)
    assert consumer.description == about
    for i in range(30):
        with consumer.receive(PATIENCE) as frame:
            assert (frame.sequence, frame.user, frame.time_ns) == (i + 1, bytes([i]) * 300, i + 1)
            assert all((host(frame[name]) == array).all() for name, array in data(i).items())
    thread.join()
    if ending == "relay killed":
        os.kill(sennet.observe(f"{names}/0/camera").consumers[0].process, signal.SIGKILL)
    elif ending == "relay interrupted":  # The receiving side is idle in Gloo, and must not wait for a message.
        os.kill(sennet.observe(f"{names}/1/camera").process, signal.SIGINT)
        nodes[1].wait(PATIENCE)
    elif ending == "failed":
        producer.fail("the camera is unplugged")
    producer.close()
    error = sennet.Closed if ending == "closed" else sennet.PeerGone
    with pytest.raises(error, match="unplugged" if ending == "failed" else None):
        consumer.receive(PATIENCE)
    assert [node.wait(PATIENCE) != 0 for node in nodes] == [ending != "closed"] * 2
