"""Prints the median microseconds that torch.multiprocessing takes to pass 300 views of one 8 GiB tensor."""

import statistics
import time
from multiprocessing.connection import Connection

import torch
import torch.multiprocessing

ROUNDS = 9
SLICES = 300


def receive(pipe: Connection) -> None:
    torch.zeros(1, device="cuda")
    for _ in range(ROUNDS):
        pipe.send(None)
        views = pipe.recv()
        pipe.send(None)
        assert [int(view[0]) for view in views.values()] == [i % 256 for i in range(SLICES)]
        del views


def pass_views(pipe: Connection) -> float:
    """Times one round. Each has a new tensor, so each pays for its import."""
    whole = torch.empty(8 << 30, dtype=torch.uint8, device="cuda")
    views = {f"layer.{i}.weight": view for i, view in enumerate(whole.chunk(SLICES))}
    for i, view in enumerate(views.values()):
        view[0] = i % 256
    torch.cuda.synchronize()
    pipe.recv()
    start = time.perf_counter()
    pipe.send(views)
    pipe.recv()
    return (time.perf_counter() - start) * 1e6


def main() -> None:
    context = torch.multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    receiver = context.Process(target=receive, args=(theirs,))
    receiver.start()
    times = []
    for _ in range(ROUNDS):
        times.append(pass_views(ours))
        torch.cuda.ipc_collect()
        torch.cuda.empty_cache()
    receiver.join()
    print(statistics.median(times))


if __name__ == "__main__":
    main()
