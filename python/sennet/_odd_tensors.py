"""The PyTorch tensors whose values are not simply in their memory, and what to do about each."""

from typing import Any

_SUBCLASS_REMEDIES = {
    "DTensor": "has only a shard here; send its full_tensor() or its to_local()",
    "ShardedTensor": "has only shards here; gather() it, or send the tensors of its local_shards()",
    "AsyncCollectiveTensor": "may not have arrived yet; send what its wait() gives",
    "FakeTensor": "has no values; send a real tensor, outside tracing and FakeTensorMode",
    "FunctionalTensor": "has no values; send a real tensor, outside tracing",
    "MaskedTensor": "would lose its mask; send its get_data() and its get_mask() as two tensors",
}


def check_subclass(torch: Any, cls: type) -> None:
    """A subclass with its own __torch_dispatch__ decides what its values are, and most have no memory of their own."""
    if issubclass(cls, torch.nn.parameter.UninitializedTensorMixin):
        raise TypeError("the tensor belongs to a lazy module, and has no values yet; run the module once first")
    if cls.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:  # type: ignore[attr-defined]
        known = (_SUBCLASS_REMEDIES[base.__name__] for base in cls.__mro__ if base.__name__ in _SUBCLASS_REMEDIES)
        other = "works out its own values; send a plain tensor of them, or the plain tensors that it wraps"
        raise TypeError(f"the tensor has type {cls.__name__}, which {next(known, other)}")


def layout_error(tensor: Any) -> TypeError:
    if tensor.is_nested:
        return TypeError("the tensor is nested; send the list from its unbind(), or its to_padded_tensor()")
    if tensor.is_quantized:
        return TypeError("the tensor is quantized; send its dequantize(), or its int_repr() with the scale")
    parts = "" if tensor.is_mkldnn else ", or its indices and values"
    return TypeError(f"the tensor is {tensor.layout}, not dense; send its to_dense(){parts}")


def device_error(tensor: Any) -> TypeError:
    if tensor.is_meta:
        return TypeError("the tensor is on the meta device, and has no values; load it on the CPU or a GPU first")
    return TypeError(f"the tensor is on {tensor.device}; move it to the CPU or a CUDA GPU")


def no_storage_error() -> TypeError:
    return TypeError(
        "the tensor has no memory of its own, as inside vmap, grad, functionalize or tracing; "
        "return it from the transformed function, and send it outside"
    )


def freed_storage_error(size: int) -> ValueError:
    return ValueError(
        f"the tensor's storage has been freed or cut to {size} bytes, as sharding and offloading do; "
        "send it while its values are gathered"
    )
