"""Storing PyTorch modules, and attaching them."""

import asyncio
import copy
import gc
import io
import warnings
import weakref

import pytest
from support import PATIENCE, built, eventually, need_gpu, on_gpu, server_process, stop

import sennet

torch = pytest.importorskip("torch")
nn = torch.nn
DEVICE = "cuda" if on_gpu() else "cpu"


class Net(nn.Module):
    """Has one of each thing that a state_dict loses."""

    def __init__(self, width=8):
        super().__init__()
        self.first = nn.BatchNorm1d(3, affine=False)
        self.embed, self.head = nn.Embedding(16, width), nn.Linear(width, 16)
        self.head.weight = self.embed.weight
        self.conv = nn.Conv2d(3, 3, 3, padding=1).to(memory_format=torch.channels_last)
        self.again, self.drop = self.conv, nn.Dropout(0.5)
        self.register_buffer("angles", torch.rand(width), persistent=False)
        self.register_buffer("nothing", torch.empty(0))
        self.scale, self.gains = torch.rand(()), [self.head.bias]

    def forward(self, tokens):
        x = self.first(self.embed(tokens) * self.angles * self.scale)
        return self.head(self.drop(self.again(x[:, :, None])[:, :, 0])) + self.gains[0]


def trained(seed, kind=Net):
    torch.manual_seed(seed)
    with torch.device(DEVICE):
        model = kind()
    for buffer in model.buffers():
        buffer.add_(seed)
    return model.eval()


def on_meta(kind=Net, *arguments):
    with torch.device("meta"):
        return kind(*arguments)


def output(model):
    with torch.no_grad():
        return model(torch.tensor([[1, 5, 9]], device=DEVICE)).tolist()


def identities(model):
    return [id(tensor) for tensor in [*model.parameters(), *model.buffers()]], model.training


@pytest.fixture
def attached(store):
    store.put("net", trained(1))
    model = on_meta()
    return model, store.attach("net", model)


@pytest.mark.parametrize("where", ["meta", "cpu", DEVICE])
def test_attached_module_is_like_the_one_that_was_put(store, where):
    store.put("net", original := trained(1))
    with torch.device(where):
        model = Net()
    model.conv.bias.requires_grad_(False).note = "kept"
    with torch.inference_mode():
        attachment = store.attach("net", model)
    assert output(model) == output(original) and not model.training
    assert model.head.weight is model.embed.weight and model.gains[0] is model.head.bias
    assert model.conv.weight.stride() == original.conv.weight.stride() != torch.empty(3, 3, 3, 3).stride()
    assert model.head.bias.requires_grad and not model.conv.bias.requires_grad and model.conv.bias.note == "kept"
    for name, parameter in model.named_parameters():
        assert type(parameter) is nn.Parameter and parameter.data_ptr() == attachment[name].torch().data_ptr()
    model.angles.zero_()
    assert attachment["angles"].torch().equal(original.angles)


def test_ties_come_from_the_store(store):
    store.put("net", trained(1))
    model = on_meta()
    model.head.weight = nn.Parameter(torch.empty(16, 8, device="meta"))
    store.attach("net", model)
    assert model.head.weight is model.embed.weight


@pytest.mark.parametrize("route", ["get_or_make", "parcel", "file", "tree"])
def test_module_goes_wherever_a_dict_does(store, route, tmp_path):
    original, model = trained(1), on_meta()
    if route == "get_or_make":
        store.get_or_make("net", lambda: original)
    elif route == "parcel":
        store.put("net", sennet.Parcel(original, copy=True))
    elif route == "file":
        sennet.save(original, tmp_path / "net.safetensors")
        store.load("net", tmp_path / "net.safetensors")
    else:
        store.put("net", {"policy": original, "step": 7})
    store.attach("net", nn.ModuleDict({"policy": model}) if route == "tree" else model)
    assert model.conv.weight.equal(original.conv.weight) and model.angles.equal(original.angles)
    assert model.head.weight.equal(original.embed.weight) and model.scale == original.scale


def test_state_dict_serves_a_module_that_has_the_rest_itself(store):
    state = trained(1).state_dict()
    del state["head.weight"]  # as in a checkpoint
    store.put("net", state)
    with pytest.raises(sennet.InvalidArgument, match="buffer 'angles' is not in the store; put the module"):
        store.attach("net", on_meta())
    torch.manual_seed(1)
    model = Net()
    angles = model.angles
    store.attach("net", model)
    assert model.head.weight is model.embed.weight and model.angles.equal(angles.to(DEVICE))


def with_change(change):
    change(model := on_meta())
    return model


def half_bias(model):
    model.head.bias.data = model.head.bias.half()


MISMATCHES = {
    r"'embed.weight' is float32 \(16, 9\) in the module, but float32 \(16, 8\)": lambda: on_meta(Net, 9),
    r"'head.bias' is float16 \(16,\) in the module, but float32": lambda: with_change(half_bias),
    "parameter 'more.weight' is not in the store": lambda: with_change(lambda m: m.add_module("more", nn.PReLU())),
    "stored tensor 'head.bias' is not in the module": lambda: with_change(lambda m: setattr(m.head, "bias", None)),
    "attribute 'table' is not in the store": lambda: with_change(lambda m: setattr(m, "table", m.angles + 1)),
    r"gains\[1\] would stay on the meta device": lambda: with_change(lambda m: m.gains.append(m.angles + 1)),
    r"gains\[1\]\['a'\] would stay on": lambda: with_change(lambda m: m.gains.append({"a": m.angles + 1})),
    "'head.weight' has type UninitializedParameter": lambda: with_change(
        lambda m: m.add_module("head", nn.LazyLinear(16))
    ),
    "'again.bias' and 'conv.bias' are in one shared submodule": on_meta,
}


@pytest.mark.parametrize("message", MISMATCHES)
def test_mismatch_names_the_tensor_and_changes_nothing(store, message):
    original, model = trained(1), MISMATCHES[message]()
    if "shared" in message:
        original.again = trained(2).conv
        original.again.weight = original.conv.weight
    store.put("net", original)
    before = identities(model)
    with pytest.raises(sennet.InvalidArgument, match=message):
        store.attach("net", model)
    assert identities(model) == before
    eventually(lambda: not store.entries()[0].holders)


def test_module_with_no_values_is_refused_by_name(store):
    with pytest.raises(TypeError, match="nothing.*meta"):
        store.put("net", on_meta())


def step(optimizer, **options):
    def run(model):
        for parameter in model.parameters():
            parameter.grad = torch.ones_like(parameter)
        optimizer(model.parameters(), lr=0.1, **options).step()

    return run


def init_old_style(module):
    if isinstance(module, nn.Linear):
        module.weight.data.normal_()


WRITERS = {
    "load_state_dict": lambda model: model.load_state_dict(trained(2).state_dict()),
    "assign": lambda model: model.load_state_dict(trained(2).state_dict(), assign=True),
    "submodule": lambda model: model.head.load_state_dict(trained(2).head.state_dict(), assign=True),
    "state_dict": lambda model: model.state_dict()["head.bias"].zero_(),
    "sgd": step(torch.optim.SGD),
    "foreach": step(torch.optim.AdamW, foreach=True),
    "fused": step(torch.optim.Adam, fused=True),
    "xavier": lambda model: nn.init.xavier_uniform_(model.head.weight),
    "eye": lambda model: nn.init.eye_(model.head.weight),
    "apply": lambda model: model.apply(init_old_style),
    "reset_parameters": lambda model: model.conv.reset_parameters(),
    "half": lambda model: model.half(),
    "to": lambda model: model.head.to(torch.bfloat16),
    "to_empty": lambda model: model.to_empty(device=DEVICE),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_writer_raises_and_changes_nothing(attached, writer):
    model, _ = attached
    with pytest.raises(sennet.Denied):
        WRITERS[writer](model)
    assert output(model) == output(trained(1))


def test_what_leaves_the_parameters_alone_is_allowed(store, attached):
    model, attachment = attached
    assert model.to(DEVICE).float() is model
    model.adapter = nn.Linear(16, 1, device=DEVICE)
    model.load_state_dict({"adapter.bias": torch.ones(1)}, strict=False)
    model.adapter(model(torch.tensor([[1, 5, 9]], device=DEVICE))).sum().backward()
    torch.optim.SGD(model.adapter.parameters(), 1).step()
    assert model.adapter.bias.item() == -2 and model.embed.weight.grad.any()
    store.put("net", trained(2))
    attachment.update()
    assert output(model) == output(trained(2))
    assert model.to("meta").head.weight.is_meta


@pytest.mark.parametrize("by_pickle", [False, True])
def test_copy_of_an_attached_module_is_an_ordinary_one(attached, by_pickle):
    model, _ = attached
    torch.save(model, file := io.BytesIO())
    assert b"sennet" not in file.getvalue()
    twin = torch.load(io.BytesIO(file.getvalue()), weights_only=False) if by_pickle else copy.deepcopy(model)
    twin.load_state_dict(trained(2).state_dict())
    assert twin.half().head.weight.equal(trained(2).head.weight.half())
    assert output(model) == output(trained(1))


class Derived(nn.Module):
    """Its layers keep tensors that are made from their parameters."""

    def __init__(self):
        super().__init__()
        self.embed, self.lstm = nn.Embedding(16, 4), nn.LSTM(4, 4, 2)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            old = nn.utils.weight_norm(nn.Linear(4, 4))
        new = nn.utils.parametrizations.weight_norm(nn.Linear(4, 4))
        self.layers = nn.Sequential(old, new, nn.utils.spectral_norm(nn.Linear(4, 4)))

    def forward(self, tokens):
        return self.layers(self.lstm(self.embed(tokens))[0])


@pytest.mark.filterwarnings("ignore:RNN module weights")
def test_derived_weights_follow_updates(store):
    store.put("net", trained(1, Derived))
    attachment = store.attach("net", model := on_meta(Derived))
    assert not model.layers[0].weight.is_meta and not any(name.endswith(":attribute") for name in attachment)
    assert output(model) == output(trained(1, Derived))
    model.to(DEVICE).lstm.flatten_parameters()
    output(second := trained(2, Derived))
    store.put("net", second)
    attachment.update()
    assert output(model) == output(second)


def test_first_caller_loads_and_keeps_no_copy(store):
    made, model = trained(1), on_meta()
    parameter = weakref.ref(made.conv.weight)
    attachment = store.attach("net", model, make=lambda: made)
    assert output(model) == output(trained(1)) and parameter() is None
    assert all(tensor.is_meta for tensor in [*made.parameters(), *made.buffers()])
    store.attach("net", other := on_meta(), make=pytest.fail)
    store.put("net", trained(2))
    attachment.update()
    assert (output(model), output(other)) == (output(trained(2)), output(trained(1)))


def test_make_may_fill_the_module_itself(store):
    with torch.inference_mode():
        model = trained(1)
        model.head.bias.data = sennet.Parcel({"bias": model.head.bias}, copy=True)["bias"].torch()  # so that it moves
    store.attach("net", model, make=lambda: model)
    assert output(model) == output(trained(1))
    with pytest.raises(sennet.Denied):
        nn.init.zeros_(model.head.bias)


def test_load_splits_a_model_into_the_allocations_that_a_put_makes():
    from sennet import _core, _modules, _placement

    gib = 1 << 30
    sizes = [0, gib - 511, 0, 256, 256, gib - 512, 257, 2 * gib, 0, 1]
    bases = [_core.allocation_at(buffer.torch().data_ptr()) for buffer in _core.create_packed(sizes, None)]
    batches = _modules._names_by_allocation([_placement.Block(size, {i: None}, []) for i, size in enumerate(sizes)])
    assert batches == [[0, 1, 2, 3, 8], [4, 5], [6], [7], [9]]
    assert [len({bases[i] for i in batch if sizes[i]}) for batch in batches] == [1] * 5 and len({*bases} - {None}) == 5


def test_version_of_a_wrapped_module_names_the_way_out(store, attached):
    store.put("net", nn.ModuleDict({"module": trained(2)}))
    with pytest.raises(sennet.Unsupported, match="without a wrapper such as"):
        attached[1].update()
    with pytest.raises(sennet.InvalidArgument, match="build the module like the stored one"):
        store.attach("net", on_meta())


def test_make_that_fails_changes_nothing(store):
    before = identities(model := on_meta())
    with pytest.raises(TypeError, match="make returned dict"):
        store.attach("net", model, make=dict)
    with pytest.raises(TypeError, match="has type dict; give the torch.nn.Module"):
        store.attach("net", {}, make=pytest.fail)
    for make in (trained(1), "folder"):
        with pytest.raises(TypeError, match="give a function"):
            store.attach("net", model, make=make)
    assert identities(model) == before and not store.entries()


def test_update_keeps_every_address_and_renews_the_buffers(store, attached):
    model, attachment = attached
    tensors = [*model.parameters(), *model.buffers(), model.scale]
    addresses = [tensor.data_ptr() for tensor in tensors]
    for seed, update in enumerate([attachment.update, lambda: asyncio.run(attachment.update_async())], 2):
        version = store.put("net", trained(seed))
        assert update() == version and output(model) == output(trained(seed))
    assert [tensor.data_ptr() for tensor in [*model.parameters(), *model.buffers(), model.scale]] == addresses
    store.put("net", trained(4, lambda: Net(9)))
    with pytest.raises(sennet.Unsupported, match="another shape"):
        attachment.update()
    assert output(model) == output(trained(3))


def test_update_drops_the_casts_that_autocast_has_kept(store, attached):
    model, attachment = attached
    store.put("net", second := trained(2))
    x = torch.ones(1, 8, device=DEVICE)
    with torch.autocast(DEVICE, torch.bfloat16):
        model.head(x)
        attachment.update()
        assert model.head(x).equal(second.head(x))


def test_update_waits_for_a_stream_that_it_was_not_told_of(store, attached):
    need_gpu()
    model, attachment = attached
    store.put("net", trained(2))
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        bias, angles = model.head.bias.clone(), model.angles.clone()
    attachment.update()
    assert bias.equal(trained(1).head.bias) and angles.equal(trained(1).angles)


def test_try_update_waits_for_no_server():
    with server_process() as server, sennet.Store() as store:
        store.put("net", trained(1))
        attachment = store.attach("net", model := on_meta())
        assert not attachment.try_update()
        store.put("net", trained(2))
        eventually(attachment.try_update)
        assert output(model) == output(trained(2))
        stop(server)
        assert not any(attachment.try_update() for _ in range(10 * PATIENCE))  # Each would take a second if it asked.
    assert not attachment.try_update()
    with server_process(), sennet.Store() as store:  # The first store is closed by now.
        store.put("net", trained(3))
        eventually(attachment.try_update)
        assert output(model) == output(trained(3))


def test_sleeping_model_raises_and_wakes_with_the_newest_version(store, attached):
    model, attachment = attached
    graphs = []
    compiled = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph)
    assert output(compiled) == output(trained(1))
    attachment.sleep()
    for use in (output, lambda model: output(compiled), nn.Module.state_dict, lambda model: str(model.head.bias)):
        with pytest.raises(sennet.InUse, match="asleep"):
            use(model)
    assert model.head.bias.shape == (16,) and model.head.bias.device.type == DEVICE
    eventually(lambda: not store.entries()[0].holders)
    store.put("net", trained(2))
    assert not attachment.try_update()
    attachment.wake()
    assert output(compiled) == output(model) == output(trained(2)) and len(graphs) == 1
    assert type(model.head.bias) is nn.Parameter


def test_tensors_of_a_sleeping_module_are_refused(store, attached):
    model, attachment = attached
    view = model.head.bias.detach()[2:]
    attachment.sleep()
    for items in (model, {"view": view}):
        with pytest.raises(sennet.Error, match="attachment is asleep"):
            store.put("other", items)
    store.put("other", trained(2))
    attachment.wake()
    store.put("other", model)


def test_parameters_in_nested_containers_are_attached(store):
    store.put("net", trained(1))
    model = on_meta()
    model.groups, model.ring = {"head": [(1, model.head.bias)]}, (ring := [])
    ring.append(ring)
    store.attach("net", model)
    assert model.groups["head"][0][1] is model.head.bias and model.ring is ring


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_torchscript_is_refused(store):
    with pytest.raises(sennet.Unsupported, match="0 is TorchScript"):
        store.put("net", nn.Sequential(torch.jit.script(nn.Linear(1, 1))))


def test_sleeping_module_can_be_attached_again(store, attached):
    model, attachment = attached
    attachment.sleep()
    store.put("other", trained(2))
    store.attach("other", model)
    assert output(model) == output(trained(2))


def test_attachment_lives_as_long_as_its_module(store):
    store.put("net", trained(1))
    attachment = weakref.ref(store.attach("net", model := on_meta()))
    gc.collect()
    assert attachment().version and output(model) == output(trained(1))
    gc.disable()
    try:
        del model
        assert attachment() is None
        eventually(lambda: not store.entries()[0].holders)
    finally:
        gc.enable()


def test_manual_pushes_weights(store):
    names = {"store": store, "trained": trained(2), "model": on_meta(), "requests": [1, 2], "answer": print}
    store.put("policy", trained(1))
    names["attachment"] = store.attach("policy", names["model"])
    exec(built("manual/pytorch.2.python").read_text(), names)
    assert output(names["model"]) == output(trained(2))


def test_readme_attaches_a_model(store):
    names = {"torch": torch, "sennet": sennet, "build": Net, "load": lambda: trained(1)}
    exec(built("manual/README.5.python").read_text(), names)
    assert output(names["model"]) == output(trained(1))
