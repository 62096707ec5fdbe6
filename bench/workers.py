"""Frames of 4 KiB to four PyTorch workers. One kernel fills each frame, and its worker checks the last word.

The same processes serve both sides. A GPU runs one process at a time, so both sides may have many frames in flight.
"""

import os
import time
from multiprocessing.connection import Connection
from typing import Any

import torch
import torch.multiprocessing

import sennet

WORKERS, FRAMES, IN_FLIGHT, WORDS, PATIENCE = 4, 2048, 256, 1024, 60
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def work(pipe: Connection, name: str, queue: Any) -> None:
    """In each round, takes frames until one says that it is this worker's last."""
    consumer = sennet.Consumer(name, worker=True, timeout=PATIENCE)
    while side := pipe.recv():
        wrong, numbers, is_last = torch.zeros((), device=DEVICE, dtype=torch.int64), [], False
        pipe.send(int(wrong))
        while not is_last:
            if side == "sennet":
                with consumer.receive(PATIENCE) as frame:
                    number, is_last = frame.sequence, frame.user == b"last"
                    wrong += frame.torch()[WORDS - 1] != number
            else:
                number, is_last, tensor = queue.get(timeout=PATIENCE)
                wrong += tensor[WORDS - 1] != number
                del tensor
            numbers.append(number)
        pipe.send((int(wrong), numbers))


class Workers:
    def __init__(self) -> None:
        context, name = torch.multiprocessing.get_context("spawn"), f"bench-workers-{os.getpid()}"
        self.producer = sennet.Producer(name, WORDS, "int32", slots=IN_FLIGHT, queue=True)
        self.queue = context.Queue(IN_FLIGHT)
        self.sent = {"sennet": 0, "torch": 0}
        self.pipes, self.processes = [], []
        for _ in range(WORKERS):
            ours, theirs = context.Pipe()
            self.pipes.append(ours)
            self.processes.append(context.Process(target=work, args=(theirs, name, self.queue), daemon=True))
            self.processes[-1].start()
            theirs.close()

    def produce(self, side: str, numbers: range) -> None:
        first_of_last = numbers[-WORKERS]
        if side == "sennet":
            for number in numbers:
                with self.producer.loan(timeout=PATIENCE) as loan:
                    loan.torch().fill_(number)
                    loan.user = b"last" if number >= first_of_last else b""
            self.producer.drain(PATIENCE)
        else:
            for number in numbers:
                tensor = torch.full((WORDS,), number, device=DEVICE, dtype=torch.int32)
                self.queue.put((number, number >= first_of_last, tensor), timeout=PATIENCE)

    def lead(self, side: str) -> float:
        """Gives a round's seconds for each frame."""
        numbers = range(self.sent[side] + 1, self.sent[side] + FRAMES + 1)
        self.sent[side] += FRAMES
        for pipe in self.pipes:
            pipe.send(side)
        for pipe in self.pipes:
            pipe.recv()
        start = time.perf_counter()
        self.produce(side, numbers)
        results = [pipe.recv() for pipe in self.pipes]
        seconds = time.perf_counter() - start
        assert not any(wrong for wrong, _ in results), "a frame was wrong"
        assert sorted(n for _, taken in results for n in taken) == list(numbers), "a frame was lost or repeated"
        return seconds / FRAMES

    def stop(self) -> None:
        for pipe in self.pipes:
            pipe.send(None)
        for process in self.processes:
            process.join()
        self.producer.close()
