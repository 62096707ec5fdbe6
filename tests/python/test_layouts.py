"""The same tensors get the same layout by every route into a store, so an attachment follows them all."""

import itertools

import pytest
from support import on_gpu

import sennet

torch = pytest.importorskip("torch")


def on_host(tensor):
    return tensor


def on_device(tensor):
    """On the software device, only the memory of a Buffer is a GPU's."""
    if on_gpu() or not tensor.numel():
        return tensor.to("cuda" if on_gpu() else "cpu")
    return sennet.Buffer(tensor.shape, tensor.dtype).torch().copy_(tensor)


def plain(place, seed):
    """Has only what a file keeps. The names sort in another order by bytes than by case or by number."""
    shapes = {"b": (1000,), "none": (3, 0), "a10": (3, 5), "B": (), "é": (2, 1), "a2": (70, 3), "A": (0,)}
    tensors = {name: place(torch.rand(shape, generator=seed)) for name, shape in shapes.items()}
    return tensors | {"row": place(torch.rand(5, 1, generator=seed)).T, "odd": place(torch.ones(3, dtype=torch.uint8))}


def shared(place, seed):
    """Adds ties, channels_last, and views that overlap, of which some begin between two of the others' elements."""
    tensors, flat = plain(place, seed), place(torch.rand(100, generator=seed))
    image = place(torch.rand(2, 4, 5, 3, generator=seed)).permute(0, 3, 1, 2)
    views = {"z": flat[1:9], "c": flat[3:20], "wide": flat[40:50], "bytes": flat.view(torch.uint8)[157:170]}
    return tensors | views | {"image": image, "a0": tensors["b"], "zz": tensors["a2"], "head": tensors["a2"][:2]}


def module_of(tensors):
    module = torch.nn.Module()
    for name, tensor in tensors.items():
        module.register_buffer(name, tensor)
    return module


def move(store, tensors):
    like = module_of({name: torch.empty_like(tensor, device="meta") for name, tensor in tensors.items()})
    store.attach("key", like, make=lambda: module_of(tensors)).close()


PUTS = {
    "dict": lambda store, tensors: store.put("key", tensors),
    "tree": lambda store, tensors: store.put("key", {"step": 1, **tensors}),
    "module": lambda store, tensors: store.put("key", module_of(tensors)),
    "parcel": lambda store, tensors: store.put("key", sennet.Parcel(tensors)),
    "parcel in place": lambda store, tensors: store.put("key", sennet.Parcel(tensors, copy=True), in_place=True),
    "made dict": lambda store, tensors: store.get_or_make("key", lambda: tensors),
    "made parcel": lambda store, tensors: store.get_or_make("key", lambda: sennet.Parcel(tensors, copy=True)),
    "moved": move,
}


@pytest.mark.filterwarnings("ignore:.* is in host memory")
@pytest.mark.parametrize("make", [plain, shared])
def test_attachments_follow_every_route_from_every_other(store, names, make):
    def load(store, tensors):
        sennet.save(tensors, path := f"{names}/{len(attachments)}.safetensors")
        store.load("key", path)

    routes = [*itertools.product((PUTS | {"file": load} if make is plain else PUTS).items(), (on_host, on_device))]
    attachments = []
    for number, ((route, put), place) in enumerate(routes):
        tensors = make(place, seed := torch.Generator().manual_seed(number))
        wanted = {name: tensor.tolist() for name, tensor in tensors.items()}
        order = [list(tensors)[i] for i in torch.randperm(len(tensors), generator=seed)]
        if attachments:
            store.remove("key")
        put(store, {name: tensors[name] for name in order})
        for attachment in attachments:
            attachment.update(0)
        attachments.append(store.attach("key"))
        for attachment in (attachments[0], attachments[-1]):
            assert {name: attachment[name].torch().tolist() for name in wanted} == wanted, (route, place)


def test_moved_module_has_the_allocations_of_a_put(store):
    """The large tensor takes an allocation of its own, and the empty one sorts after it."""
    from sennet._modules import get_or_move

    def tensors(value):
        (big := torch.empty((1 << 30) + 1, dtype=torch.uint8))[-1] = value
        return {"z": on_device(torch.full((3,), value)), "none": torch.empty(0), "big": big, "a": torch.ones(2)}

    store.get_or_make("key", lambda: tensors(1))
    attachment = store.attach("key")
    store.remove("key")
    get_or_move(store, "key", lambda: module_of(tensors(2)), None, None)
    attachment.update(0)
    assert attachment["z"].torch().tolist() == [2] * 3 and attachment["big"].torch()[-1] == 2
