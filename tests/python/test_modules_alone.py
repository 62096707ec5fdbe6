"""Loading a model that takes over half of the device's memory. No other test may run beside these."""

import gc
import os

import pytest

os.environ["SENNET_SOFT_MEMORY"] = "256"

from support import eventually, on_gpu  # noqa: E402

import sennet  # noqa: E402

torch = pytest.importorskip("torch")
from sennet import _modules  # noqa: E402

UNIT = (128 if on_gpu() else 16) << 20  # A layer takes one, an allocation two, and the device has room for 16.
LAYERS = 10


@pytest.fixture(scope="module")
def rest_of_the_gpu():
    if on_gpu():
        values(model_of([on_device(UNIT)]))  # Loading the kernels takes memory too.
        sennet.Buffer(1).copy_from(on_device(1))
        torch.cuda.empty_cache()
        return sennet.Buffer(sennet.Device().memory()[0] - 33 * UNIT // 2)


@pytest.fixture(autouse=True)
def small_device(rest_of_the_gpu, monkeypatch):
    monkeypatch.setattr(_modules, "_ALLOCATION_SIZE", 2 * UNIT)
    gc.collect()
    torch.cuda.empty_cache()
    eventually(lambda: 15.5 * UNIT < sennet.Device().memory()[0] < 17 * UNIT)


def on_device(size):
    """On the software device, PyTorch's own memory would not count."""
    return torch.empty(size, dtype=torch.uint8, device="cuda") if on_gpu() else sennet.Buffer(size).torch()


def model_of(tensors):
    filled = (tensor if tensor.is_meta else tensor.fill_(value) for value, tensor in enumerate(tensors, 1))
    return torch.nn.ParameterList(torch.nn.Parameter(tensor, False) for tensor in filled)


def on_meta(layers=LAYERS):
    return model_of(torch.empty(UNIT, dtype=torch.uint8, device="meta") for _ in range(layers))


def values(model):
    return [(layer.min().item(), layer.max().item()) for layer in model]


def whole(layers=LAYERS):
    return [(value, value) for value in range(1, layers + 1)]


BUILDERS = {
    "on the CPU": lambda: model_of(torch.empty(UNIT, dtype=torch.uint8) for _ in range(LAYERS)),
    "on the device": lambda: model_of(on_device(UNIT) for _ in range(LAYERS)),
    "in one segment": lambda: model_of(part.data for part in on_device(LAYERS * UNIT).split(UNIT)),
}


@pytest.mark.parametrize("how", BUILDERS)
def test_loader_ends_with_one_copy(store, how, monkeypatch):
    if how != "in one segment":
        monkeypatch.setattr(_modules._Move, "_evict", pytest.fail)
    store.attach("model", model := on_meta(), make=BUILDERS[how])
    assert values(model) == whole()
    eventually(lambda: sennet.Device().memory()[0] > (16 - LAYERS - 1) * UNIT)


def test_model_that_does_not_fit_is_left_whole(store):
    on_host = [torch.empty(UNIT, dtype=torch.uint8) for _ in range(3)]
    made, model = model_of([*on_host, *(on_device(UNIT) for _ in range(14))]), on_meta(17)
    with pytest.raises(sennet.OutOfMemory, match=r"nothing was stored, .* but \d+ of its tensors have left the GPU"):
        store.attach("model", model, make=lambda: made)
    assert values(made) == whole(17) and model[0].is_meta and not store.entries()
