"""Every kind of PyTorch tensor, by every route: on the GPU, or with the software device on the CPU."""

import collections
import copy
import pickle
import random
import warnings
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
from routes import KEEP_STRIDES, ROUTES, by_attachment, by_frame, by_store
from support import built, host, on_gpu, pattern

import sennet

torch = pytest.importorskip("torch")
DEVICE = "cuda" if on_gpu() else "cpu"
each_route = pytest.mark.parametrize("route", ROUTES)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")  # PyTorch's prototypes


def deliver(route, data):
    return sennet.torch.tensors(ROUTES[route](data), guard=False)


def shareable(tensor):
    """Gives a copy that a parcel takes in place."""
    buffer = sennet.Buffer(tensor.shape, tensor.dtype)
    buffer.copy_from(tensor)
    return buffer.torch()


def values(*shape, device=DEVICE):
    return torch.from_numpy(pattern(1, *shape) % 13).float().to(device)


def same(got, sent):
    sent = sent.as_subclass(torch.Tensor).detach()
    wide = [tensor.cpu().to(torch.complex128) for tensor in (got, sent)]
    return (got.dtype, got.device.type) == (sent.dtype, DEVICE) and torch.equal(*wide)


class Labelled(torch.Tensor):
    pass


class Doubled(torch.Tensor):
    """A wrapper subclass, which has no memory of its own."""

    def __new__(cls, inner):
        return cls._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype, device=inner.device)

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise NotImplementedError


@each_route
def test_odd_tensors_arrive_with_their_values(route):
    x = values(3, 4)
    z = torch.complex(x, x + 1)
    with torch.inference_mode():
        inferred = x + 1
    sent = {
        "conjugate": z.conj(),
        "its base": z,
        "negated": z.conj().imag,
        "parameter": torch.nn.Parameter(x + 2),
        "in a graph": torch.nn.Parameter(x) * 2,
        "expanded": x[0].clone().expand(5, 4),
        "expanded scalar": x[1, 1].expand(2, 2),
        "subclass": (x + 3).as_subclass(Labelled),
        "guarded": sennet.Parcel({"x": x}, copy=True, read_only=True)["x"].torch(),
        "inferred": inferred,
        "windows": x.flatten().unfold(0, 4, 1),
        "empty": x[:0],
        "on the host": values(2, 2, device="cpu"),
        "pinned": x.cpu().pin_memory() if on_gpu() else x.clone(),
        "bool": x > 5,
        "float8": x.to(torch.float8_e4m3fn).T,
    }
    if route == "in place":
        with pytest.raises(sennet.Unsupported, match=r"copy=True for \[0\]"):
            deliver(route, [sent.pop("guarded")])
    got = deliver(route, {"odd": sent, "zero": torch._efficientzerotensor(2, 3, device=DEVICE)})
    assert [name for name in sent if not same(got["odd"][name], sent[name])] == []
    assert got["zero"].tolist() == [[0] * 3] * 2


def with_storage_of(size):
    tensor = values(4, 4).clone()[1:]
    tensor.untyped_storage().resize_(size)
    return tensor


def fake():
    from torch._subclasses import FakeTensorMode

    return FakeTensorMode().from_tensor(values(2, device="cpu"))


REFUSED = [
    ("to_dense", lambda: values(2, 2).to_sparse()),
    ("to_dense", lambda: values(2, 2).to_sparse_csr()),
    ("to_dense", lambda: values(2, 2, device="cpu").to_mkldnn()),
    ("unbind", lambda: torch.nested.nested_tensor([values(2), values(3)])),
    ("unbind", lambda: torch.nested.nested_tensor([values(2), values(3)], layout=torch.jagged)),
    ("dequantize", lambda: torch.quantize_per_tensor(values(2, device="cpu"), 0.1, 0, torch.qint8)),
    ("meta device", lambda: torch.empty(2, device="meta")),
    ("freed", lambda: with_storage_of(0)),
    ("cut to 60 bytes", lambda: with_storage_of(60)),
    ("Doubled, which works out", lambda: Doubled(values(2))),
    ("FakeTensor", fake),
    ("get_mask", lambda: torch.masked.masked_tensor(values(2), values(2) > 0)),
    ("run the module", torch.nn.UninitializedParameter),
    ("common type", lambda: torch.empty(2, dtype=torch.bits8)),
]


@each_route
def test_tensors_without_plain_values_are_refused_with_a_path_and_a_remedy(route):
    def refuse(tensor, text="transformed function"):
        with pytest.raises((TypeError, ValueError), match=rf"^\['model'\]\[1\]: .*{text}"):
            ROUTES[route]({"model": [0, tensor]})
        return tensor

    for text, make in REFUSED:
        refuse(make(), text)
    torch.vmap(refuse)(values(2, 2))
    torch.func.grad(lambda x: refuse(x).sum())(values(2))
    torch.func.functionalize(refuse)(values(2))


def test_distributed_tensor_is_refused():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import DTensor, Shard
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    try:
        sharded = DTensor.from_local(values(2, device="cpu"), init_device_mesh("cpu", (2,)), [Shard(0)])
        for send in ROUTES.values():
            with pytest.raises(TypeError, match=r"^\['w'\]: .*full_tensor"):
                send({"w": sharded})
    finally:
        torch.distributed.destroy_process_group()


def test_lazy_view_is_not_taken_for_shared():
    lazy = {"z": [shareable(values(2) * 1j).conj()]}
    with pytest.raises(sennet.Unsupported, match=r"\['z'\]\[0\] is a lazy tensor.*clone"):
        sennet.Parcel(lazy, copy=False)
    with pytest.warns(RuntimeWarning, match="later changes will not show"):
        sennet.Parcel(lazy)


def test_negative_strides_do_not_reach_pytorch():
    whole = sennet.Buffer(4, "int32")
    whole.copy_from(pattern(1, 4))
    parcel = sennet.Parcel({"a": [whole.view(4, offset=12, strides=[-4])]})
    buffer = parcel["a"][0]
    for take in (torch.from_dlpack, sennet.Buffer.torch):
        with pytest.raises(BufferError, match="negative strides"):
            take(buffer)
    with pytest.raises((BufferError, TypeError, RuntimeError)):
        torch.as_tensor(buffer)
    with pytest.raises(BufferError, match=r"^\['a'\]\[0\]: .*negative strides"):
        sennet.torch.tensors(parcel)
    assert torch.from_dlpack(buffer.__dlpack__(copy=True)).tolist() == pattern(1, 4)[::-1].tolist()
    assert on_gpu() or np.from_dlpack(buffer).strides == (-4,)


@pytest.mark.parametrize("route", [name for name in ROUTES if name != "file"])
def test_tied_weights_are_one_memory(route):
    model = torch.nn.Sequential(torch.nn.Embedding(8, 4), torch.nn.Linear(4, 8)).to(DEVICE)
    model[1].weight = model[0].weight
    got = deliver(route, model.state_dict())
    assert got["0.weight"].data_ptr() == got["1.weight"].data_ptr() and same(got["1.weight"], model[1].weight)


@each_route
def test_channels_last_stays_except_in_files_and_plain_frames(route):
    sent = [values(*shape).to(memory_format=torch.channels_last) for shape in [(2, 3, 4, 5), (4, 3, 1, 1)]]
    for got, images in zip(deliver(route, sent), sent, strict=True):
        assert same(got, images) and (got.stride() == images.stride() if route in KEEP_STRIDES else got.is_contiguous())


def test_optimizer_goes_on_from_its_stored_state():
    model = torch.nn.Linear(3, 2, device=DEVICE)
    first, second = (torch.optim.Adam(model.parameters(), lr) for lr in (0.5, 0.1))
    model(values(3)).sum().backward()
    first.step()
    parcel = ROUTES["file"]({"optimizer": first.state_dict(), "top": values(3).max(0)})
    second.load_state_dict(sennet.torch.tensors(parcel["optimizer"]))
    assert second.state_dict()["param_groups"] == first.state_dict()["param_groups"]
    assert same(second.state[model.bias]["exp_avg"], first.state[model.bias]["exp_avg"])
    assert parcel["top"].indices.dtype == "int64" and same(sennet.torch.tensors(by_frame(values(2))), values(2))


@pytest.mark.parametrize("route", ["store", "file"])
def test_scheduler_goes_on_from_its_stored_state(route):
    optimizer = torch.optim.SGD([torch.nn.Parameter(values(3))], 1.0)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [1])
    scheduler.load_state_dict(deliver(route, scheduler.state_dict()))
    optimizer.step()
    scheduler.step(1)  # This needs its milestones to be a Counter still.
    assert scheduler.get_last_lr() == [0.1]
    for mistake in (optimizer, {"scheduler": scheduler}):
        with pytest.raises(TypeError, match=r"give its state_dict\(\)"):
            deliver(route, mistake)


def test_write_to_a_stored_state_advises_a_deep_copy():
    with pytest.raises(sennet.Denied, match="copy.deepcopy the model or the state"):
        sennet.torch.tensors(by_store({"step": values(3)}))["step"].add_(1)


def test_code_in_the_manual_runs(store):
    model = torch.nn.Linear(3, 2, device=DEVICE)
    names = {"model": model, "optimizer": torch.optim.Adam(model.parameters())}
    model(values(3)).sum().backward()
    names["optimizer"].step()
    exec(built("manual/pytorch.4.python").read_text(), {"sennet": sennet, "copy": copy, "store": store}, names)
    names["optimizer"].step()
    assert names["run"]["epoch"] == 7 and names["optimizer"].state[model.bias]["step"] == 2


Pair = collections.namedtuple("Pair", "left right")
KINDS = [torch.uint8, torch.int16, torch.bfloat16, torch.float32, torch.int64, torch.complex64]


def random_view(chance, base):
    view = base.permute(chance.sample(range(base.dim()), base.dim()))
    for _ in range(chance.randint(0, 3)):
        axis = chance.randrange(view.dim()) if view.dim() else None
        if axis is None or view.shape[axis] == 0 or chance.random() < 0.15:
            view = view.expand(chance.randint(0, 2), *view.shape)
        elif chance.random() < 0.3:
            view = view.select(axis, chance.randrange(view.shape[axis]))
        else:
            view = view[(slice(None),) * axis + (slice(chance.randint(0, 2), None, chance.randint(1, 3)),)]
    return torch.view_as_real(view) if view.is_complex() and chance.random() < 0.5 else view


def random_tree(chance, leaf, depth):
    if depth == 0 or (depth < 3 and chance.random() < 0.3):
        return leaf() if chance.random() < 0.75 else chance.choice([None, True, -7, 0.1, float("inf"), "a.0", b"\0"])
    children = [random_tree(chance, leaf, depth - 1) for _ in range(chance.randint(0, 3))]
    keys = chance.sample(["a", "b", "a.b", "a.0", "0", 0, 1, "a/b"], len(children))
    kind = chance.choice([dict, collections.OrderedDict, list, tuple, Pair])
    if kind is Pair:
        return Pair(children, leaf())
    return kind(zip(keys, children, strict=True) if issubclass(kind, dict) else children)


def pairs_of_tensors(got, sent):
    """Checks everything else on the way."""
    assert type(got) is type(sent)
    if isinstance(sent, torch.Tensor):
        return [(got, sent)]
    if isinstance(sent, dict):
        assert list(got) == list(sent)
        got, sent = list(got.values()), list(sent.values())
    if isinstance(sent, list | tuple):
        return [pair for children in zip(got, sent, strict=True) for pair in pairs_of_tensors(*children)]
    assert got == sent
    return []


def bytes_of(tensor):
    """Gives the address of each byte, in the order of the elements."""
    steps = [np.arange(n) * step * tensor.itemsize for n, step in zip(tensor.shape, tensor.stride(), strict=True)]
    return sum(np.ix_(*steps, np.arange(tensor.itemsize)), tensor.data_ptr()).ravel()


@each_route
def test_random_trees_of_random_views(route):
    for seed in range(40):
        chance = random.Random(seed)
        bases = [values(*chance.choices([1, 2, 3, 5], k=chance.randint(1, 4))).to(chance.choice(KINDS)) for _ in "abc"]
        bases[1], bases[2] = shareable(bases[1]), bases[2].cpu()

        def leaf(chance=chance, bases=bases):
            return random_view(chance, chance.choice(bases))

        tree = [random_tree(chance, leaf, 3), bases[0], leaf(), leaf()]
        pairs = pairs_of_tensors(deliver(route, tree), tree)
        assert all(same(got, sent) for got, sent in pairs), seed
        if route not in KEEP_STRIDES:
            continue
        places = [(bytes_of(got), bytes_of(sent)) for got, sent in pairs if any(sent.stride()) or not sent.dim()]
        for i, (got, sent) in enumerate(places):
            for other_got, other_sent in places[:i]:
                _, here, there = np.intersect1d(sent, other_sent, return_indices=True)
                assert (got[here] == other_got[there]).all(), seed
                assert len(here) or not len(np.intersect1d(got, other_got)), seed


def add_one_and_tell(pipe):
    view, parameter, guarded, private = pipe.recv()
    view += 1
    with pytest.raises(sennet.Denied):
        guarded.zero_()
    if on_gpu():
        torch.cuda.synchronize()
    pipe.send((isinstance(parameter, torch.nn.Parameter), parameter.tolist(), guarded.tolist(), private.tolist()))


def test_multiprocessing_shares_a_buffers_tensor(spawn):
    buffer = sennet.Buffer((2, 2), "float32")
    tensor, pipe = buffer.torch().zero_(), spawn(add_one_and_tell)
    guarded = by_store({"a": values(2)})["a"].torch()
    pipe.send((tensor[:, 1], torch.nn.Parameter(torch.from_dlpack(buffer)[0]), guarded, torch.from_numpy(np.ones(1))))
    assert pipe.recv() == (True, [0, 1], values(2).tolist(), [1])
    assert host(buffer).tolist() == tensor.tolist() == [[0, 1], [0, 1]]


def test_multiprocessing_refuses_what_it_could_only_copy():
    frame, attachment, own = by_frame(values(2)), by_attachment({"a": values(2)}), shareable(values(2) * 1j)
    pinned = sennet.Buffer(2, memory="pinned").torch()
    for tensor in (frame.torch(), torch.from_dlpack(frame)[1:], attachment["a"].torch(), pinned, own.conj()):
        with pytest.raises(sennet.Unsupported, match="clone"):
            ForkingPickler.dumps(tensor)
    for other in (own.untyped_storage(), own.as_subclass(Labelled)):
        with pytest.raises(sennet.Unsupported, match="plain tensor"):
            ForkingPickler.dumps(other)
    for dumps in (ForkingPickler.dumps, pickle.dumps):
        with pytest.raises(TypeError, match="open a Consumer.*copy=True"):
            dumps(frame)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(sennet.Unsupported, match="copy=True"):
            sennet.Parcel({"a": frame.torch()})
