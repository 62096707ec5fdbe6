"""Tensors of read-only memory: each way to read one works as on a plain tensor, and each way to write raises."""

import copy
import copyreg
import io
import pickle
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor  # noqa: F401

import numpy as np
import pytest
from support import on_gpu

import sennet

torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors.torch")
nn, F = torch.nn, torch.nn.functional
DEVICE = "cuda" if on_gpu() else "cpu"
BACKEND = "inductor" if on_gpu() else "aot_eager"  # Inductor takes a minute to start on the CPU.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning")


def shared(tensors):
    """The memory is really read-only, so a write that the guard misses faults."""
    return sennet.torch.tensors(sennet.Parcel(tensors, copy=True, read_only=True))


def values():
    return torch.arange(1.0, 17.0, device=DEVICE).view(4, 4)


@pytest.fixture
def x():
    return shared({"x": values()})["x"]


def layers():
    torch.manual_seed(1)
    return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.ReLU(inplace=True), nn.Linear(4, 2)).to(DEVICE).eval()


@pytest.fixture
def model():
    module = layers()
    module.load_state_dict(shared(module.state_dict()), assign=True)
    return module


def saved_and_loaded(value):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@torch.library.custom_op("guard_tests::clear", mutates_args=["tensor"])
def clear(tensor: torch.Tensor) -> None:
    torch.from_dlpack(tensor).zero_()


def run(source, x):
    """Gives what the source's last statement does. `y` is a private tensor."""
    *statements, last = source.split("; ")
    names = globals() | {"x": x, "y": torch.ones(4, 4, device=DEVICE)}
    exec("\n".join(statements), names)
    return eval(last, names)


READS = [
    "x @ x.T + x[1:, ::2].sum() + x[[0, 2]].mean() + x[x > 3].max()",
    "y.add_(x).mul_(x[0]).addcmul_(x, x, value=2)",
    "y[1] = x[0]; y[y > 2] = x[0, 0]; y",
    "torch.mul(x, 2, out=y)",
    "torch.cat([x[:2], x[:2]], out=y)",
    "torch.ldexp(x, x), torch.pow(2, x), 2**x, torch.float_power(2, x), torch._foreach_pow(2, [x])",
    "torch.pow(2, x.requires_grad_()).sum().backward(); x.grad",
    "torch.isin(3, x), torch.isin(x, 3), torch.searchsorted(x[0], 2.5), torch.bucketize(2.5, x[0])",
    "torch.where(x > 3, x, 2), torch.xlogy(2, x), torch.remainder(20, x), torch.div(2, x, out=y)",
    "torch._foreach_add_([y], [x]); y",
    "x[1].unsqueeze_(0).t_().squeeze_().requires_grad_()",
    "x.new_tensor([1, 2]) + x[0].new([3]) + x.new_ones(2)",
    "F.batch_norm(y, x[0], x[1], x[2], x[3])",
    "F.batch_norm(x, y[0], y[1], x[2], x[3], training=True); y",
    "F.embedding(torch.tensor([1], device=DEVICE), x)",
    "torch.manual_seed(1); F.dropout(x) + torch.rand_like(x)",
    "torch.vmap(torch.dot)(x, x)",
    "torch.func.grad(lambda t: (t * x).sum())(x)",
    "torch.func.functionalize(lambda t: t.clone().add_(t))(x)",
    "(x.requires_grad_() ** 2).sum().backward(); x.grad",
    "torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))",
    "torch.inference_mode()(lambda: F.linear(x, x, x[0]))()",
    "torch.autocast(DEVICE, torch.bfloat16)(lambda: x @ x)()",
    "torch.from_dlpack(x)",
    "np.asarray(x.cpu()), x.numpy(force=True)",
    "torch.view_as_complex(x.view(8, 2)).conj().numpy(force=True)",
    "torch.tensor([ord(letter) for letter in f'{x!r} {x[0, 0]:.2f} {x.type()} {type(x)}'])",
    "safetensors.load(safetensors.save({'x': x}))",
    "x.to_sparse().to_dense()",
]


@pytest.mark.parametrize("source", READS)
def test_reading_gives_what_a_plain_tensor_does(source, x):
    torch.testing.assert_close(run(source, x), run(source, values()), rtol=0, atol=0)


COPIES = [
    "x.clone()",
    "x.T.contiguous().T",
    "x.double().float()",
    "x[[0, 1, 2, 3]]",
    "copy.copy(x)",
    "copy.deepcopy(x)",
    "copy.copy(nn.Parameter(x)).data",
    "pickle.loads(pickle.dumps(x))",
    "saved_and_loaded(x)",
    "x.data = x.clone(); x",
    "torch.from_numpy(x.double().numpy(force=True)).float().to(DEVICE)",
]


@pytest.mark.parametrize("source", COPIES)
def test_copy_is_private_and_can_be_written(source, x):
    original, twin = x.detach(), run(source, x)
    assert type(twin) is torch.Tensor and torch.equal(twin.add_(1), original + 1) and torch.equal(original, values())


WRITES = [
    "x.T[1:].view(torch.int32)[0].unfold(0, 2, 1).zero_()",
    "torch.transpose(x, 0, 1).data.detach().fill_(0)",
    "torch.view_as_complex(x.view(8, 2)).conj().mul_(2)",
    "torch.as_tensor(x).contiguous().index_put_((y > 0,), y[0, 0])",
    "x.as_subclass(type('Other', (torch.Tensor,), {})).neg_()",
    "nn.Parameter(x).add_(1)",
    "y.data = x; y.zero_()",
    "torch.sort(y, out=(x, y.long()))",
    "torch._foreach_copy_([y, x], [y, y])",
    "F.dropout(x, inplace=True)",
    "F.batch_norm(y, x[0], x[1], training=True)",
    "F.instance_norm(y[None], x[0], x[1])",
    "F.embedding(torch.tensor([1], device=DEVICE), x, max_norm=1)",
    "x.resize_(32)",
    "x.set_(y)",
    "x.share_memory_()",
    "x.apply_(abs)",
    "torch.vmap(torch.Tensor.zero_)(x)",
    "torch.func.functionalize(torch.Tensor.zero_)(x)",
    "y.requires_grad_().grad = x; y.sum().backward()",
    "torch.compile(lambda t: t[0].add_(1) * 2, backend=BACKEND, fullgraph=True)(x)",
    "torch.compile(lambda t: t.mul_(2), backend='eager')(x)",
    "clear(x)",
    "ThreadPoolExecutor(1).submit(x.zero_).result()",
]


@pytest.mark.parametrize("source", WRITES)
def test_write_is_denied(source, x):
    with pytest.raises(sennet.Denied, match="would write to read-only memory; clone"):
        run(source, x)
    assert torch.equal(x, values())


def test_guard_stays_on_after_an_operator_fails(x):
    with pytest.raises(RuntimeError, match="size"):
        torch.ones(3, device=DEVICE).add_(x)
    with pytest.raises(sennet.Denied):
        x.zero_()


def test_numpy_array_is_read_only():
    x = shared({"x": values()})["x"] if not on_gpu() else sennet._torch.guard(values().cpu())
    assert not x[1].numpy().flags.writeable and not np.asarray(x.T).flags.writeable
    assert x.clone().numpy().flags.writeable


def test_other_tensors_are_left_as_they_were(x):
    plain = values().cpu()
    plain.note = types.SimpleNamespace()
    twin = copy.copy(plain)
    assert twin.data_ptr() == plain.data_ptr() and twin.note is plain.note
    assert plain.apply_(abs).share_memory_().is_shared()
    torch.autograd.graph.increment_version(twin := torch.ones(1))
    assert twin._version == 1


@pytest.mark.parametrize("name", ["apply_", "map_", "map2_", "new", "new_tensor", "numpy"])
def test_class_keeps_pytorchs_own_method(name, x):
    """A __torch_function__ looks its function up in tables that may be older than the guard."""
    method = getattr(torch.Tensor, name)
    assert method is getattr(torch._C.TensorBase, name) is pickle.loads(pickle.dumps(method))


class Subclass(torch.Tensor):
    pass


def test_copy_of_another_tensor_follows_copyreg(x, monkeypatch):
    monkeypatch.setitem(copyreg.dispatch_table, Subclass, lambda tensor: (str, ("reduced",)))
    assert copy.copy(values().as_subclass(Subclass)) == "reduced"


def test_new_tensor_compiles_under_torch_function(x):
    function = torch.compile(lambda t: t + t.new_tensor([1]), backend="eager", fullgraph=True)
    assert torch.equal(function(values().as_subclass(Subclass)), x + 1)
    with torch.device(DEVICE):
        assert torch.equal(function(values()), x + 1) and torch.equal(function(x), x + 1)


WITHOUT_INTERFACES = """
import numpy, pytest, sennet, torch
buffer = sennet.Parcel({"x": numpy.ones(2)}, copy=True, read_only=True)["x"]
for name in "_dispatch_keys", "_get_operation_overload", "_jit_get_all_schemas", "_DisableTorchDispatch":
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(torch._C, name)
        with pytest.raises(sennet.Unsupported, match=name + ".*use 2.11"):
            import sennet._torch
del torch._C._dispatch_keys
with pytest.warns(RuntimeWarning, match="_dispatch_keys.*will fault the device") as caught:
    assert buffer.torch().tolist() == buffer.torch().tolist() == [1, 1] and len(caught) == 1
"""


def test_pytorch_without_an_interface_is_named_and_still_gets_tensors():
    subprocess.run([sys.executable, "-c", WITHOUT_INTERFACES], check=True, timeout=120)


TRACERS = {
    "compile": lambda module, x: torch.compile(module, backend=BACKEND, fullgraph=True),
    "export": lambda module, x: torch.export.export(module, (x,)).module(),
    "strict export": lambda module, x: torch.export.export(module, (x,), strict=True).module(),
    "trace": lambda module, x: torch.jit.freeze(torch.jit.trace(module, x)),
    "script": lambda module, x: torch.jit.script(module),
    "fx": lambda module, x: torch.fx.symbolic_trace(module),
}


@pytest.mark.parametrize("tracer", TRACERS)
def test_traced_model_gives_the_eager_result(tracer, model, x):
    torch.testing.assert_close(TRACERS[tracer](model, x)(x), layers()(values()))


@pytest.mark.parametrize("tracer", [torch.jit.trace, lambda function, y: torch.compile(function, backend="eager")])
def test_tensor_can_be_made_while_tracing(tracer):
    buffer, y = sennet.Parcel({"x": values()}, copy=True, read_only=True)["x"], values()
    assert torch.equal(tracer(lambda t: t + buffer.torch(), y)(y), 2 * y)


def test_new_tensor_can_be_traced(x):
    def function(t):
        return t + t.new_tensor([1])

    assert torch.equal(torch.jit.trace(function, x)(x), x + 1)
    assert torch.equal(torch.compile(function, backend="eager", fullgraph=True)(x), x + 1)


@pytest.mark.parametrize("copier", [copy.deepcopy, saved_and_loaded])
def test_copy_of_a_model_trains(copier, model, x):
    twin = copier(model).train()
    assert all(type(one) is nn.Parameter and one.requires_grad for one in (*model.parameters(), *twin.parameters()))
    twin(x).sum().backward()
    torch.optim.SGD(twin.parameters(), lr=1).step()
    torch.testing.assert_close(twin[3].bias, model[3].bias - len(x))


@pytest.mark.parametrize("options", [{"foreach": False}, {"foreach": True}, {"fused": True}])
def test_optimizer_is_denied(options, model, x):
    model(x).sum().backward()
    with pytest.raises(sennet.Denied):
        torch.optim.Adam(model.parameters(), **options).step()


def test_model_is_not_overwritten(model, x):
    with pytest.raises(RuntimeError, match="read-only memory"):  # PyTorch gathers the errors into one of its own.
        model.load_state_dict(layers().state_dict())
    for write in (model[0].reset_parameters, lambda: model.train()(x)):
        with pytest.raises(sennet.Denied):
            write()
    assert torch.equal(model.eval()(x), layers()(values()))
    model.double()[0].reset_parameters()  # The new type is private memory.


@pytest.mark.skipif(not on_gpu(), reason="it needs a GPU")
def test_model_runs_in_a_cuda_graph(model, x):
    with torch.no_grad():
        expected, graph = model(x), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = model(x)
            with pytest.raises(sennet.Denied):
                x.zero_()
    graph.replay()
    assert torch.equal(result, expected)
