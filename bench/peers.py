"""The benchmark's jobs in Python. The benchmark writes a job's name to descriptor 3, and reads a round's microseconds.

Each job is a class, with one half in this process and one in a second.
"""

import importlib.util
import os
import socket
import struct
import sys
import time
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import sennet

FRAMES, SLOTS, WORDS, TENSORS = 640, 32, 1024, 300

if importlib.util.find_spec("torch"):
    import torch
    import torch.multiprocessing
    from torch.utils.dlpack import from_dlpack
    from workers import Workers


class Link(NamedTuple):
    pipe: Connection
    frames: Any
    acks: Any


class Job:
    def __init__(self, link: Link, leads: bool) -> None:
        self.pipe, self.frames, self.acks = link
        self.prepare(leads)

    def prepare(self, leads: bool) -> None:
        pass

    def lead(self) -> float:
        raise NotImplementedError

    def follow(self) -> None:
        raise NotImplementedError


class Frames(Job):
    """One kernel fills each frame of 4 KiB, and others check its last word. At most 32 are in flight."""

    def lead(self) -> float:
        self.pipe.recv()
        start = time.perf_counter()
        self.produce()
        assert self.pipe.recv() == 0, "a frame was wrong"
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / FRAMES

    def follow(self) -> None:
        wrong = torch.zeros((), device="cuda", dtype=torch.int64)
        self.pipe.send(None)
        self.consume(wrong)
        self.pipe.send(int(wrong))

    def produce(self) -> None:
        raise NotImplementedError

    def consume(self, wrong: "torch.Tensor") -> None:
        raise NotImplementedError


class Channel(Frames):
    def prepare(self, leads: bool) -> None:
        if leads:
            self.producer = sennet.Producer(f"bench-{type(self).__name__}-{os.getpid()}", WORDS, "int32", slots=SLOTS)
        else:
            self.consumer = sennet.Consumer(f"bench-{type(self).__name__}-{os.getppid()}")

    def produce(self) -> None:
        for i in range(FRAMES):
            with self.producer.loan() as loan:
                from_dlpack(loan).fill_(i)

    def consume(self, wrong: "torch.Tensor") -> None:
        for i in range(FRAMES):
            wrong += from_dlpack(self.consumer.receive())[WORDS - 1] != i


class TorchChannel(Channel):
    """The same, but avoiding from_dlpack's slow look-up of the current stream."""

    def produce(self) -> None:
        for i in range(FRAMES):
            with self.producer.loan() as loan:
                loan.torch().fill_(i)

    def consume(self, wrong: "torch.Tensor") -> None:
        for i in range(FRAMES):
            wrong += self.consumer.receive().torch()[WORDS - 1] != i


class TunedChannel(TorchChannel):
    """The same, but with no guard against writes, which the peers lack too."""

    def consume(self, wrong: "torch.Tensor") -> None:
        for i in range(FRAMES):
            wrong += self.consumer.receive().torch(guard=False)[WORDS - 1] != i


class Ring(Frames):
    """As an expert does it: tensors and interprocess events are shared once, and then only slot numbers are sent."""

    def prepare(self, leads: bool) -> None:
        if leads:
            ring = [torch.empty(WORDS, device="cuda", dtype=torch.int32) for _ in range(SLOTS)]
            events = [[torch.cuda.Event(interprocess=True) for _ in ring] for _ in range(2)]
            self.pipe.send([ring, *events])
        shared: list[Any] = [ring, *events] if leads else self.pipe.recv()
        self.ring, self.filled, self.drained = shared

    def produce(self) -> None:
        for i in range(FRAMES):
            slot = i % SLOTS
            if i >= SLOTS:
                self.pipe.recv_bytes()
            self.drained[slot].wait()
            self.ring[slot].fill_(i)
            self.filled[slot].record()
            self.pipe.send(slot)
        for _ in range(SLOTS):
            self.pipe.recv_bytes()

    def consume(self, wrong: "torch.Tensor") -> None:
        for i in range(FRAMES):
            slot = self.pipe.recv()
            self.filled[slot].wait()
            wrong += self.ring[slot][WORDS - 1] != i
            self.drained[slot].record()
            self.pipe.send_bytes(b"")


class TunedRing(Ring):
    """The same, but avoiding the look-up of the current stream, and sending bare bytes in place of pickles."""

    def produce(self) -> None:
        stream, fd = torch.cuda.current_stream(), self.pipe.fileno()
        for i in range(FRAMES):
            slot = i % SLOTS
            if i >= SLOTS:
                os.read(fd, 1)
            self.drained[slot].wait(stream)
            self.ring[slot].fill_(i)
            self.filled[slot].record(stream)
            os.write(fd, b"x")
        for _ in range(SLOTS):
            os.read(fd, 1)

    def consume(self, wrong: "torch.Tensor") -> None:
        stream, fd = torch.cuda.current_stream(), self.pipe.fileno()
        for i in range(FRAMES):
            slot = i % SLOTS
            os.read(fd, 1)
            self.filled[slot].wait(stream)
            wrong += self.ring[slot][WORDS - 1] != i
            self.drained[slot].record(stream)
            os.write(fd, b"x")


class Queue(Frames):
    def produce(self) -> None:
        for i in range(FRAMES):
            if i >= SLOTS:
                self.acks.get()
            self.frames.put(torch.empty(WORDS, device="cuda", dtype=torch.int32).fill_(i))
        for _ in range(SLOTS):
            self.acks.get()

    def consume(self, wrong: "torch.Tensor") -> None:
        for i in range(FRAMES):
            wrong += self.frames.get()[WORDS - 1] != i
            self.acks.put(0)


class CudaCore(Frames):
    """cuda.core's buffers carry no order and no lease, so each side waits for its kernel before telling the other."""

    def prepare(self, leads: bool) -> None:
        from cuda.core import Device, DeviceMemoryResource, DeviceMemoryResourceOptions

        self.device = Device(0)
        self.device.set_current()
        if leads:
            options = DeviceMemoryResourceOptions(ipc_enabled=True, max_size=64 << 20)
            self.pipe.send(pool := DeviceMemoryResource(self.device, options=options))
        self.pool = pool if leads else self.pipe.recv()

    def produce(self) -> None:
        buffers = [self.pool.allocate(4 * WORDS, stream=self.device.default_stream) for _ in range(SLOTS)]
        tensors = [from_dlpack(buffer).view(torch.int32) for buffer in buffers]
        for i in range(FRAMES):
            if i >= SLOTS:
                self.acks.get()
            tensors[i % SLOTS].fill_(i)
            torch.cuda.synchronize()
            self.frames.put(buffers[i % SLOTS])
        for _ in range(SLOTS):
            self.acks.get()

    def consume(self, wrong: "torch.Tensor") -> None:
        for i in range(FRAMES):
            buffer = self.frames.get()
            wrong += from_dlpack(buffer).view(torch.int32)[WORDS - 1] != i
            torch.cuda.synchronize()
            buffer.close()
            self.acks.put(0)


class Tensors(Job):
    """From sending a dict until the receiver has it. Each round has new memory, so each round includes importing it."""

    def make(self) -> list["torch.Tensor"]:
        return [torch.empty(28 << 20, dtype=torch.uint8, device="cuda") for _ in range(TENSORS)]

    def lead(self) -> float:
        tensors = {f"layer.{i}.weight": tensor for i, tensor in enumerate(self.make())}
        for i, name in enumerate(tensors):
            tensors[name][0] = i % 256
        torch.cuda.synchronize()
        self.pipe.send(None)
        self.pipe.recv()
        start = time.monotonic()
        self.pipe.send(tensors)
        seconds: float = self.pipe.recv() - start
        assert self.pipe.recv(), "a tensor was wrong"
        del tensors
        torch.cuda.ipc_collect()
        torch.cuda.empty_cache()
        return seconds

    def follow(self) -> None:
        self.pipe.send(self.pipe.recv())
        tensors = self.pipe.recv()
        self.pipe.send(time.monotonic())
        right = [int(tensor[0]) for tensor in tensors.values()] == [i % 256 for i in range(TENSORS)]
        del tensors
        self.pipe.send(right)


class Views(Tensors):
    def make(self) -> list["torch.Tensor"]:
        return list(torch.empty(8 << 30, dtype=torch.uint8, device="cuda").chunk(TENSORS))


JOBS = {
    "channel": Channel,
    "torch_channel": TorchChannel,
    "tuned_channel": TunedChannel,
    "ring": Ring,
    "tuned_ring": TunedRing,
    "queue": Queue,
    "cuda_core": CudaCore,
    "tensors": Tensors,
    "views": Views,
}


def follow(link: Link) -> None:
    jobs: dict[str, Job] = {}
    while name := link.pipe.recv():
        jobs[name] = jobs.get(name) or JOBS[name](link, leads=False)
        jobs[name].follow()


def lacks(name: str) -> str | None:
    if "torch" not in sys.modules or not torch.cuda.is_available():
        return "PyTorch for CUDA"
    if name == "cuda_core" and not (importlib.util.find_spec("cuda") and importlib.util.find_spec("cuda.core")):
        return "cuda.core"
    return None


def main() -> None:
    jobs: dict[str, Job | None] = {}
    workers = None
    if not lacks(""):
        torch.multiprocessing.set_start_method("spawn")
        ours, theirs = torch.multiprocessing.Pipe()
        link = Link(ours, torch.multiprocessing.Queue(), torch.multiprocessing.Queue())
        follower = torch.multiprocessing.Process(target=follow, args=(link._replace(pipe=theirs),), daemon=True)
        follower.start()
        theirs.close()
    with socket.socket(fileno=3) as bench:
        while name := bench.recv(64).decode():
            if name.startswith("workers_of_") and not lacks(name):
                workers = workers or Workers()
                bench.send(struct.pack("d", workers.lead(name.removeprefix("workers_of_")) * 1e6))
                continue
            if name not in jobs and (missing := lacks(name)):
                print(f"The {name} job is left out, since it needs {missing}.", flush=True)
                jobs[name] = None
            if name not in jobs or jobs[name]:
                ours.send(name)
                jobs[name] = jobs.get(name) or JOBS[name](link, leads=True)
            job = jobs[name]
            bench.send(struct.pack("d", job.lead() * 1e6 if job else 0))
    if workers:
        workers.stop()
    if not lacks(""):
        ours.send(None)
        follower.join()


if __name__ == "__main__":
    main()
