"""Repeats a channel from one rank's machine on all the others. Start it with torchrun, one rank to a machine:

    torchrun --nnodes 2 --node-rank NODE --master-addr HOST -m sennet.relay camera

Frames go by NCCL, or by Gloo on the software device, straight from one ring into another.
"""

import argparse
import datetime
import json
import os
import signal
import sys
from typing import Any

import torch
import torch.distributed as dist
from torch.utils.dlpack import from_dlpack

import sennet

# A channel may be idle, or a consumer slow, for any time. A rank that dies is noticed by its closed connection.
IDLE_LIMIT = datetime.timedelta(days=3650)
# How long one frame may take, once every rank is ready for it.
FRAME_LIMIT = datetime.timedelta(minutes=2)


class Ranks:
    """The processes of one relay. Their messages go by Gloo, so that no GPU waits while the channel is idle."""

    def __init__(self, source: int) -> None:
        dist.init_process_group("gloo", timeout=IDLE_LIMIT)
        self.source = source
        self.rank = dist.get_rank()
        if not 0 <= source < dist.get_world_size():
            raise sennet.InvalidArgument(f"--source is {source}, but there are {dist.get_world_size()} ranks")
        self.on_gpu = sennet.driver() == "cuda"
        self.frames = dist.new_group(backend="nccl" if self.on_gpu else "gloo", timeout=FRAME_LIMIT)

    def send_message(self, **message: Any) -> None:
        text = torch.frombuffer(bytearray(json.dumps(message).encode()), dtype=torch.uint8)
        dist.broadcast(torch.tensor([len(text)]), self.source)
        dist.broadcast(text, self.source)

    def receive_message(self) -> dict[str, Any]:
        size = torch.tensor([0])
        dist.broadcast(size, self.source)
        text = bytearray(int(size))
        dist.broadcast(torch.frombuffer(text, dtype=torch.uint8), self.source)
        return dict(json.loads(text))

    def barrier(self) -> None:
        dist.all_reduce(torch.tensor([0]))

    def broadcast_frame(self, frame: sennet.Frame) -> None:
        """Waits until the bytes have arrived. An aborted transfer also ends, and half a frame must not be published."""
        self.barrier()
        if self.on_gpu:
            torch.cuda.set_device(frame.device.ordinal)
        work = dist.broadcast(from_dlpack(frame.raw()), self.source, self.frames, async_op=True)
        work.wait()
        if self.on_gpu:
            torch.cuda.current_stream().synchronize()
            work.wait(FRAME_LIMIT)  # Only a wait with a limit raises NCCL's errors.


def run_source(ranks: Ranks, options: argparse.Namespace) -> None:
    stats = sennet.observe(options.name, None)
    limits = {"max_parts": stats.max_parts, "max_user_size": stats.max_user_size}
    description = sennet.describe(options.name, None)
    described = vars(description) | {"data": description.data.hex()}
    ranks.send_message(size=stats.frame_size, slots=stats.slots, description=described, **limits)
    ranks.barrier()
    failure = None
    try:
        with sennet.Consumer(options.name, latest=options.latest) as consumer:
            for frame in consumer:
                with frame:
                    ranks.send_message(layout=frame.layout, user=frame.user.hex(), time_ns=frame.time_ns)
                    ranks.broadcast_frame(frame)
    except sennet.Error as error:
        failure = error
    ranks.send_message(failure=failure and str(failure))
    ranks.barrier()
    if failure:
        raise failure


def run_destination(ranks: Ranks, options: argparse.Namespace) -> None:
    ring = ranks.receive_message()
    name = (options.to or options.name).replace("{rank}", str(ranks.rank))
    device = int(os.environ.get("LOCAL_RANK", 0)) % sennet.device_count() if options.device is None else options.device
    if described := ring.get("description"):
        ring["description"] = sennet.Description(**described | {"data": bytes.fromhex(described["data"])})
    with sennet.Producer(name, like=sennet.Layout(ring.pop("size"), ()), device=device, **ring) as producer:
        producer.await_consumers(options.consumers)
        ranks.barrier()
        while "layout" in (message := ranks.receive_message()):
            size, parts = message["layout"]
            with producer.loan(like=sennet.Layout(size, tuple(sennet.Part(*part) for part in parts))) as loan:
                loan.user, loan.time_ns = bytes.fromhex(message["user"]), message["time_ns"]
                ranks.broadcast_frame(loan)
                loan.publish(check_arrays=False)  # The process group keeps its tensor for a while.
        if message["failure"] is not None:
            producer.fail(message["failure"])
    ranks.barrier()
    if message["failure"] is not None:
        raise sennet.PeerGone(message["failure"])


def main() -> int:
    parser = argparse.ArgumentParser("sennet.relay", description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name", help="the channel on the source's machine")
    parser.add_argument("--source", type=int, default=0, metavar="RANK", help="the rank that reads it (0)")
    parser.add_argument("--to", metavar="NAME", help="its name on the others (the same); {rank} stands for each rank")
    parser.add_argument("--consumers", type=int, default=1, metavar="N", help="how many each other rank waits for (1)")
    parser.add_argument("--latest", action="store_true", help="skip frames, and never hold the producer back")
    parser.add_argument("--device", type=int, metavar="N", help="the GPU on the others (the local rank's)")
    options = parser.parse_args()
    if "RANK" not in os.environ:
        parser.error("start it with torchrun, which tells each process its rank")
    # Gloo's waits never return to Python's handler. Dying is a clean end: the other ranks' consumers get PeerGone.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        ranks = Ranks(options.source)
        (run_source if ranks.rank == options.source else run_destination)(ranks, options)
    except sennet.Error as error:
        print(f"sennet.relay: {error}", file=sys.stderr)
        return 1
    dist.destroy_process_group()
    return 0


if __name__ == "__main__":
    sys.exit(main())
