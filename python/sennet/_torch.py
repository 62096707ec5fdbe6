"""Makes PyTorch refuse to write to read-only memory, where a write would fault the device.

PyTorch has no read-only tensors, and a subclass would cost microseconds in each operation and trouble every tracer. So
a guarded tensor is a plain one that carries a spare dispatch key. PyTorch hands the key on to whatever shares the
memory: views, `.data` and parameters. Its dispatcher skips the key for operators that only read, and calls `_Writer`
for the rest. Importing this module registers all that.

The build compiles this module with Cython. Otherwise torch.compile would try to trace its functions as they run.
"""

import contextlib
import copy
import copyreg
import functools
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ._errors import Denied, Unsupported

_C: Any = torch._C


@contextlib.contextmanager
def _private_interfaces() -> Iterator[None]:
    """The guard rests on PyTorch's private interfaces, which any version may change."""
    try:
        yield
    except Exception as error:
        raise Unsupported(f"tensors cannot be guarded in PyTorch {torch.__version__} ({error}); use 2.11") from error


# PyTorch has no way to add a key. Only its own C++ tests use this one, and it comes before autograd and the transforms.
_KEY_NAME = "TESTING_ONLY_GenericWrapper"
with _private_interfaces():
    _KEY = _C._dispatch_key_parse(_KEY_NAME)
    _KEYS = _C.DispatchKeySet(_KEY)
    _TRACERS = _C.DispatchKeySet(_C._dispatch_key_parse("Tracer")) | _C.DispatchKeySet(_C.DispatchKey.Python)
    _dispatch_keys, _without = _C._dispatch_keys, _C._ExcludeDispatchKeyGuard
    _find_operator, _increment = _C._get_operation_overload, _C._increment_version

# By their schemas these write to a tensor, but they leave its memory alone.
_HARMLESS = {
    f"aten::{name}"
    for name in "as_strided_ detach_ record_stream rename_ requires_grad_ retain_grad set_data squeeze_ swapaxes_ "
    "swapdims_ t_ transpose_ unsqueeze_".split()
}
# These write to their running statistics while training, whatever their schemas say.
_NORMS = {
    f"aten::{name}"
    for name in "_native_batch_norm_legit batch_norm_gather_stats batch_norm_gather_stats_with_counts "
    "batch_norm_update_stats cudnn_batch_norm miopen_batch_norm native_batch_norm".split()
}
# These only read. But they wrap their number in a tensor on the device and pass that to an operator that writes, and
# PyTorch cannot hand such a tensor to a Python kernel. So `_Writer` takes the outer call, and the inner one skips it.
_NUMBER_WRAPPERS = {("aten::isin", "Scalar_Tensor"), ("aten::pow", "Scalar")}


def is_guarded(value: object) -> bool:
    return isinstance(value, torch.Tensor) and _dispatch_keys(value).has(_KEY)


class _ThisThread(threading.local):
    """Making a context costs more than entering it, so each thread keeps the one that `guard` needs."""

    def __init__(self) -> None:
        self.unwatched = _without(_KEYS | _TRACERS)


def guard(tensor: torch.Tensor) -> Any:
    """Gives a plain tensor of the same memory, which refuses to be written."""
    with _this_thread.unwatched:
        return _empty_guarded(tensor.dtype, tensor.device).data.set_(tensor)


class _Wrapper(torch.Tensor):
    """Only a wrapper subclass can be made with extra keys, and that needs this method."""

    @classmethod
    def __torch_dispatch__(cls, *args: Any, **kwargs: Any) -> Any:
        return NotImplemented


@functools.cache
def _empty_guarded(dtype: torch.dtype, device: torch.device) -> Any:
    with _C._InferenceMode(False), _C._DisableTorchDispatch():
        return _Wrapper._make_wrapper_subclass(
            _Wrapper, (0,), dtype=dtype, device=device, _extra_dispatch_keys=_KEYS
        ).data


def _denial(writer: str) -> Denied:
    return Denied(
        f"{writer} would write to read-only memory; clone() the tensor, or copy.deepcopy the model or the state that "
        "has it. For a frame, you can also open a writable consumer"
    )


class _Writer:
    """The kernel of an operator that writes. It runs when any argument is guarded, even one that is only read."""

    def __init__(self, schema: torch.FunctionSchema) -> None:
        self.schema = schema

    @functools.cached_property
    def operator(self) -> Any:
        return _find_operator(self.schema.name, self.schema.overload_name)[0]

    @functools.cached_property
    def targets(self) -> list[tuple[int, str, int | None]]:
        """Each written argument's place and name, and the place of the flag without which it is only read."""
        names = [argument.name for argument in self.schema.arguments]
        statistics = ("running_mean", "running_var") if self.schema.name in _NORMS else ()
        flag = names.index("training") if statistics and "training" in names else None
        return [
            (place, argument.name, flag if argument.name in statistics else None)
            for place, argument in enumerate(self.schema.arguments)
            if (argument.alias_info and argument.alias_info.is_write) or argument.name in statistics
        ]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        for place, name, flag in self.targets:
            target = args[place] if place < len(args) else kwargs.get(name)
            if any(map(is_guarded, target)) if type(target) is list else is_guarded(target):
                if flag is None or args[flag]:
                    raise _denial(self.schema.name.removeprefix("aten::"))
        with _without(_KEYS):
            return self.operator(*args, **kwargs)


def _register_kernels() -> dict[str, Any]:
    """Gives the registrations by namespace. Unlike a torch.library.Library, they outlast the exit handlers."""
    libraries = {"_": _C._dispatch_library("IMPL", "_", "")}
    libraries["_"].fallback_fallthrough(_KEY_NAME)
    dispatched = set(_C._dispatch_get_all_op_names())
    for schema in _C._jit_get_all_schemas():
        writes = schema.name in _NORMS or (schema.is_mutable and schema.name not in _HARMLESS)
        if writes or (schema.name, schema.overload_name) in _NUMBER_WRAPPERS:
            name = f"{schema.name}.{schema.overload_name}".rstrip(".")
            if name in dispatched:
                namespace = name.partition("::")[0]
                if namespace not in libraries:
                    libraries[namespace] = _C._dispatch_library("IMPL", namespace, "")
                libraries[namespace].impl(name, _KEY, _Writer(schema))
    # Operators such as torch.cond and flex_attention have a dispatcher of their own, in Python.
    torch._ops._HIGHER_ORDER_OP_DEFAULT_FALLTHROUGH_DISPATCH_KEYS.append(_KEY)
    for operator in torch._ops._higher_order_ops.values():
        operator.fallthrough(_KEY)
    return libraries


class _Method:
    """Replaces a method that goes round the dispatcher, for guarded tensors alone.

    Other tensors and the class give PyTorch's own, which pickle, torch.compile and torch.overrides know by identity.
    """

    def __init__(self, name: str, replacement: Callable[..., Any]) -> None:
        self.method = getattr(torch.Tensor, name)
        self.replacement = functools.wraps(self.method)(functools.partial(replacement, self.method))

    def __get__(self, tensor: torch.Tensor | None, owner: type | None = None) -> Any:
        if is_guarded(tensor):
            return types.MethodType(self.replacement, tensor)
        return self.method.__get__(tensor, owner)

    # torch.compile reads the class's dictionary without calling __get__, so this object passes for the method too.

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self.method)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.method, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.method(*args, **kwargs)

    def __eq__(self, other: object) -> bool:
        return bool(other == self.method)

    def __hash__(self) -> int:
        return hash(self.method)


def _refuse(method: Any, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> None:
    raise _denial(method.__name__)


def _make_alike(method: Any, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """These would take the guard's key for the kind of device."""
    return method(tensor.new_empty(0), *args, **kwargs)


def _read_only_array(method: Any, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    array = method(tensor, *args, **kwargs)
    if is_guarded(array.base):  # With force=True, it may be a copy.
        array.flags.writeable = False
    return array


def _copy(tensor: torch.Tensor) -> Any:
    """PyTorch's own shallow copy would share the memory and drop the guard."""
    if is_guarded(tensor):
        twin = tensor.detach().clone()
        if isinstance(tensor, torch.nn.Parameter):
            twin = torch.nn.Parameter(twin, False)
        vars(twin).update(vars(tensor))
        return twin.requires_grad_(tensor.requires_grad)
    reduce = copyreg.dispatch_table.get(type(tensor))
    return copy._reconstruct(tensor, None, *(reduce(tensor) if reduce else tensor.__reduce_ex__(4)))  # type: ignore[attr-defined]


def _increment_version(tensors: Any) -> None:
    """Compiled code and custom operators announce their writes with this, before they run."""
    is_one = isinstance(tensors, torch.Tensor)  # as before PyTorch 2.5
    tensors = tensors if is_one else tuple(tensors)
    if is_guarded(tensors) if is_one else any(map(is_guarded, tensors)):
        raise _denial("a compiled function or custom operator")
    _increment(tensors)


def _replace_methods() -> None:
    refused = dict.fromkeys(("apply_", "map_", "map2_", "share_memory_"), _refuse)
    for name, replacement in dict(refused, new=_make_alike, new_tensor=_make_alike, numpy=_read_only_array).items():
        setattr(torch.Tensor, name, _Method(name, replacement))
    torch.Tensor.__copy__ = _copy  # type: ignore[attr-defined]
    _C._increment_version = _increment_version


with _private_interfaces(), _without(_TRACERS):
    _this_thread = _ThisThread()
    _libraries = _register_kernels()
    if not is_guarded(guard(torch.empty(2, device="cpu"))[1:]):
        raise RuntimeError("a view loses its dispatch key")
    _replace_methods()
