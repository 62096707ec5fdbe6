"""update.py ROLE FILE STORE: the trainer or the worker in the benchmark of updates. It answers as weights.py does.

A command names a way to move the weights. Given it, the trainer publishes a new version in that way. Given it next, the
worker moves its model to that version, and checks every bit.
"""

import gc
import multiprocessing
import pickle
import socket
import sys
import time
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import torch
import torch.multiprocessing
from weights import DEVICE, Model, Tensors, free_unused, main, synchronize

import sennet

KEY = "module"


def module_of(tensors: Tensors) -> torch.nn.Module:
    root = torch.nn.Module()
    for name, tensor in tensors.items():
        *path, leaf = name.split(".")
        owner = root
        for step in path:
            if not hasattr(owner, step):
                owner.add_module(step, torch.nn.Module())
            owner = owner.get_submodule(step)
        owner.register_parameter(leaf, torch.nn.Parameter(tensor))
    return root


class Side:
    def __init__(self, model: Model) -> None:
        self.model, self.store, self.version = model, sennet.Store(sys.argv[3]), 0
        self.shapes = {name: torch.Size(entry["shape"]) for name, entry in model.header.items()}
        self.sizes = [shape.numel() for shape in self.shapes.values()]
        self.message = Path(f"{model.path}.pickle")  # in place of a queue

    def empty(self, device: str) -> Tensors:
        return {name: torch.empty(shape, dtype=torch.bfloat16, device=device) for name, shape in self.shapes.items()}

    def views(self, flat: torch.Tensor) -> Tensors:
        parts = zip(self.shapes.items(), flat.split(self.sizes), strict=True)
        return {name: part.view(shape) for (name, shape), part in parts}

    def run(self, way: str, is_first: bool) -> float:
        raise NotImplementedError


class Trainer(Side):
    """Version N has the file's bits, with those of N flipped in each element."""

    tensors: Tensors = {}

    def run(self, way: str, is_first: bool) -> float:
        self.last = self.tensors  # The worker may still have these.
        flat = torch.empty(sum(self.sizes), dtype=torch.bfloat16, device=DEVICE) if way == "flat" else None
        if is_first or way not in ("attach", "mapped"):
            self.tensors = self.empty(DEVICE) if flat is None else self.views(flat)
        for name, tensor in self.tensors.items():
            torch.bitwise_xor(self.model.expected(name).view(torch.int16), self.version, out=tensor.view(torch.int16))
        synchronize()
        if way == "attach":
            self.store.put(KEY, module_of(self.tensors))
        elif is_first or way != "mapped":
            self.message.write_bytes(ForkingPickler.dumps(self.tensors if flat is None else flat))
        return 0


class Worker(Side):
    def take_message(self) -> bytes:
        message = self.message.read_bytes() if self.message.exists() else b""
        self.message.unlink(missing_ok=True)
        return message

    def start(self, way: str) -> Callable[[bytes], object]:
        """Gives the step that is timed. What that gives is dropped later, so a peer unmaps nothing on the clock."""
        module = self.module = module_of(self.empty("meta" if way in ("attach", "assign") else DEVICE))
        if way == "attach":
            attachment = self.store.attach(KEY, module)
            return lambda message: attachment.update()

        def receive(message: bytes) -> Tensors:
            state: Tensors = self.views(pickle.loads(message)) if way == "flat" else pickle.loads(message)
            module.load_state_dict(state, assign=way == "assign")
            return state

        first = receive(self.take_message())
        return (lambda message: module.load_state_dict(first)) if way == "mapped" else receive

    def run(self, way: str, is_first: bool) -> float:
        seconds = 0.0
        if is_first:
            self.update = self.start(way)
        else:
            message, _old = self.take_message(), list(self.module.parameters())
            start = time.perf_counter()
            _new = self.update(message)
            synchronize()
            seconds = time.perf_counter() - start
        for name, tensor in self.module.state_dict().items():
            self.model.check_one(name, (tensor.view(torch.int16) ^ self.version).view(torch.bfloat16))
        return seconds


def serve(bench: socket.socket) -> None:
    multiprocessing.current_process().authkey = sys.argv[3].encode()  # Tensors on the CPU travel as descriptors.
    model = Model(sys.argv[2])
    model.check_one("model.norm.weight", model.expected("model.norm.weight"))
    side, last_way = {"trainer": Trainer, "worker": Worker}[sys.argv[1]](model), ""
    gc.freeze()
    bench.send(b"0")
    while way := bench.recv(64).decode():
        side.version += 1
        seconds, last_way = side.run(way, way != last_way), way
        if DEVICE != "cpu":
            torch.cuda.ipc_collect()
        free_unused()
        time.sleep(0.03)  # sennet frees an old version in the background.
        bench.send(str(seconds * 1e6).encode())


if __name__ == "__main__":
    main(serve)
