"""weights.py ROLE FILE STORE: one side of the benchmark of weights, in a process of its own.

It answers once it has started, and then after each command on descriptor 3. An answer is the microseconds that the
command took, or the reason why this side cannot go on. "run" gets the tensors, and "drop" gives their memory back.
"sleep" is a drop that is timed, for the sides whose tensors keep their addresses. "retain" makes
torch_memory_saver keep its host copy from then on.
"""

import gc
import json
import os
import socket
import sys
import time
from collections.abc import Callable

import torch

Tensors = dict[str, torch.Tensor]
DEVICE = "cuda:0" if torch.cuda.is_available() and os.environ.get("SENNET_DRIVER") != "soft" else "cpu"


def synchronize() -> None:
    if DEVICE != "cpu":
        torch.cuda.synchronize()


def free_unused() -> None:
    gc.collect()
    synchronize()
    torch.cuda.empty_cache()


class Model:
    """What the file must hold. Its data follows the formula in checkpoints.h."""

    def __init__(self, path: str) -> None:
        self.path = path
        with open(path, "rb") as file:
            self.header = json.loads(file.read(int.from_bytes(file.read(8), "little")))

    def expected(self, name: str) -> torch.Tensor:
        start, end = self.header[name]["data_offsets"]
        words = torch.arange(start // 8 + 1, end // 8 + 1, device=DEVICE).mul_(0x5851F42D4C957F2D)
        return words.view(torch.bfloat16).view(self.header[name]["shape"])

    def empty(self) -> Tensors:
        shapes = {name: entry["shape"] for name, entry in self.header.items()}
        return {name: torch.empty(shape, dtype=torch.bfloat16, device=DEVICE) for name, shape in shapes.items()}

    def fill(self, tensors: Tensors) -> None:
        for name, tensor in tensors.items():
            tensor.copy_(self.expected(name))

    def check_one(self, name: str, tensor: torch.Tensor) -> None:
        """Compares bits, since some of the values are NaN."""
        expected = self.expected(name)
        is_alike = (tensor.dtype, tensor.device) == (expected.dtype, expected.device)
        if not (is_alike and torch.equal(tensor.view(torch.int16), expected.view(torch.int16))):
            raise ValueError(f"{name} is not as in the file")

    def check(self, tensors: Tensors) -> None:
        if tensors.keys() != self.header.keys():
            raise ValueError("the names are not those in the file")
        for name, tensor in tensors.items():
            self.check_one(name, tensor)


class Side:
    """Its constructor does the imports, and whatever else is not timed."""

    def __init__(self, model: Model) -> None:
        self.path = model.path

    def run(self) -> Tensors:
        raise NotImplementedError

    def drop(self) -> None:
        pass


class Load(Side):
    def __init__(self, model: Model) -> None:
        import sennet
        import sennet.torch

        self.path, self.sennet = model.path, sennet
        self.device = sennet.Device(0)
        sennet.torch.tensors({})  # Its first call imports a module.

    def run(self) -> Tensors:
        tensors: Tensors = self.sennet.torch.tensors(self.sennet.load(self.path, self.device))
        return tensors


class Get(Load):
    def run(self) -> Tensors:
        tensors: Tensors = self.sennet.torch.tensors(self.sennet.Store(sys.argv[3]).get("model"))
        return tensors


class FastSafetensors(Side):
    """GPUDirect Storage cannot read from memory. Without it, 16 threads read into pinned buffers."""

    def __init__(self, model: Model) -> None:
        import fastsafetensors.frameworks._torch  # It would otherwise import this in the first round.

        self.path, self.open = model.path, fastsafetensors.fastsafe_open

    def run(self) -> Tensors:
        with self.open(self.path, framework="pt", device=DEVICE, nogds=True) as file:
            return {name: file.get_tensor(name) for name in file.keys()}


class InstantTensor(Side):
    """It picks its best back end for a file in memory. Its tensors outlast the load only if it copies them."""

    def __init__(self, model: Model) -> None:
        import instanttensor

        self.path, self.open = model.path, instanttensor.safe_open

    def run(self) -> Tensors:
        with self.open(self.path, framework="pt", device=DEVICE) as file:
            return dict(file.tensors())


class Safetensors(Side):
    threads = 8  # its default

    def __init__(self, model: Model) -> None:
        import safetensors

        if not hasattr(safetensors.safe_open, "prefetch"):
            raise ImportError(f"version {safetensors.__version__} cannot prefetch, which needs 0.9")
        self.path, self.open = model.path, safetensors.safe_open

    def run(self) -> Tensors:
        with self.open(self.path, framework="pt", device=DEVICE) as file, file.prefetch(threads=self.threads) as loader:
            return dict(iter(loader))


class SafetensorsOnAllCores(Safetensors):
    threads = len(os.sched_getaffinity(0))


class Saver(Side):
    retains = False

    def __init__(self, model: Model) -> None:
        from torch_memory_saver import torch_memory_saver

        if DEVICE == "cpu":
            raise RuntimeError("it needs a GPU")
        self.saver = torch_memory_saver
        self.saver.hook_mode = "torch"
        self.saver.retain_cpu_backup = self.retains
        with self.saver.region(enable_cpu_backup=True):
            self.tensors = model.empty()
        model.fill(self.tensors)

    def run(self) -> Tensors:
        self.saver.resume()
        return self.tensors

    def drop(self) -> None:
        self.saver.pause()


class RetainingSaver(Saver):
    retains = True


class Region(Side):
    def __init__(self, model: Model) -> None:
        import sennet.torch

        with sennet.torch.Region() as self.region:
            self.tensors = model.empty()
        model.fill(self.tensors)

    def run(self) -> Tensors:
        self.region.wake()
        return self.tensors

    def drop(self) -> None:
        self.region.sleep()


SIDES: dict[str, Callable[[Model], Side]] = {
    "load": Load,
    "get": Get,
    "fastsafetensors": FastSafetensors,
    "instanttensor": InstantTensor,
    "safetensors": Safetensors,
    "safetensors_all_cores": SafetensorsOnAllCores,
    "region": Region,
    "saver": Saver,
    "saver_retaining": RetainingSaver,
}


def serve(bench: socket.socket) -> None:
    model = Model(sys.argv[2])
    model.check_one("model.norm.weight", model.expected("model.norm.weight"))  # This starts CUDA and loads the kernels.
    side = SIDES[sys.argv[1]](model)
    free_unused()
    gc.freeze()  # Collecting then skips what the imports made, and takes no time.
    bench.send(b"0")
    tensors: Tensors = {}
    while command := bench.recv(64):
        start = time.perf_counter()
        if command == b"run":
            tensors = side.run()
            synchronize()
            seconds = time.perf_counter() - start
            model.check(tensors)
            free_unused()
        elif command == b"sleep":
            side.drop()
            synchronize()
            seconds = time.perf_counter() - start
        elif command == b"retain" and isinstance(side, Saver):
            side.saver.retain_cpu_backup = True
            seconds = 0
        else:
            tensors = {}
            side.drop()
            free_unused()
            time.sleep(0.03)  # Some sides free their memory in the background.
            seconds = 0
        bench.send(str(seconds * 1e6).encode())


def main(serve: Callable[[socket.socket], None]) -> None:
    with socket.socket(fileno=3) as bench:
        try:
            serve(bench)
        except Exception as error:
            bench.send(f"{type(error).__name__}: {error}".encode()[:1000])


if __name__ == "__main__":
    main(serve)
