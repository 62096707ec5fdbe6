"""Loading and saving, held against the safetensors package."""

import functools
import json
import math
import random
import struct
from pathlib import Path

import pytest
from support import host, on_gpu

import sennet

safetensors = pytest.importorskip("safetensors")

# Each type of the format that sennet has, with its name here and its bytes. An F4's shape counts half bytes.
TYPES = {
    "BOOL": ("bool", 1),
    "U8": ("uint8", 1),
    "I8": ("int8", 1),
    "U16": ("uint16", 2),
    "I16": ("int16", 2),
    "U32": ("uint32", 4),
    "I32": ("int32", 4),
    "U64": ("uint64", 8),
    "I64": ("int64", 8),
    "F16": ("float16", 2),
    "BF16": ("bfloat16", 2),
    "F32": ("float32", 4),
    "F64": ("float64", 8),
    "C64": ("complex64", 8),
    "F8_E4M3": ("float8_e4m3fn", 1),
    "F8_E4M3FNUZ": ("float8_e4m3fnuz", 1),
    "F8_E5M2": ("float8_e5m2", 1),
    "F8_E5M2FNUZ": ("float8_e5m2fnuz", 1),
    "F8_E8M0": ("float8_e8m0fnu", 1),
    "F4": ("float4_e2m1fn_x2", 1),
}


def read_by_package(*paths):
    return {name: tensor for path in paths for name, tensor in safetensors.deserialize(Path(path).read_bytes())}


def metadata_by_package(path):
    with safetensors.safe_open(path, "numpy") as file:
        return file.metadata() or {}


def assert_equal(parcel, expected):
    buffers = dict(parcel)
    assert buffers.keys() == expected.keys()
    for name, tensor in expected.items():
        buffer, shape, size = buffers[name], tensor["shape"], len(tensor["data"])
        if tensor["dtype"] == "F4":
            shape = [*shape[:-1], shape[-1] // 2]
        assert (buffer.dtype, list(buffer.shape)) == (TYPES[tensor["dtype"]][0], shape), name
        is_same = host(buffer.view(size, "uint8")).tobytes() == tensor["data"]  # A diff of megabytes takes minutes.
        assert is_same, name


def write_random(path, rng, dtypes):
    """Writes a file as any writer may: keys in no order, escapes or none, and data at any offset."""
    entries, data = [], bytearray()
    for number, dtype in enumerate(dtypes):
        shape = [rng.choice([0, 1, 1, 2, 3, 5, 7, 64]) for _ in range(rng.randint(dtype == "F4", 3))]
        size = math.prod(shape) * TYPES[dtype][1]
        if dtype == "F4":
            shape[-1] *= 2
        fields = [("dtype", dtype), ("shape", shape), ("data_offsets", [len(data), len(data) + size])]
        name = "".join(rng.choices('ab./ é€😀"\\\n', k=rng.randint(0, 8)))
        entries.append((f"{name}.{number}", dict(rng.sample(fields, len(fields)))))
        data += rng.randbytes(size)
    entries.append(("__metadata__", {"format": "pt", "é\n": '"😀', "": ""}))
    rng.shuffle(entries)
    text = json.dumps(dict(entries), ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 1]))
    header = text.encode() + b" " * rng.randrange(8)
    path.write_bytes(struct.pack("<Q", len(header)) + header + data)


@functools.cache
def dtypes_of_package():
    """Older releases of the package lack the newer types."""

    def is_known(dtype):
        header = json.dumps({"a": {"dtype": dtype, "shape": [0], "data_offsets": [0, 0]}}).encode()
        try:
            return bool(safetensors.deserialize(struct.pack("<Q", len(header)) + header))
        except safetensors.SafetensorError:
            return False

    return [dtype for dtype in TYPES if is_known(dtype)]


def test_package_has_every_type():
    if missing := TYPES.keys() - dtypes_of_package():
        assert tuple(map(int, safetensors.__version__.split(".")[:2])) < (0, 8)
        pytest.skip(f"there is no {', '.join(sorted(missing))} in safetensors {safetensors.__version__}")


@pytest.mark.parametrize("seed", range(10))
def test_random_file_loads_and_saves_as_the_package_reads_it(seed, tmp_path):
    rng, source, saved = random.Random(seed), tmp_path / "source.safetensors", tmp_path / "saved.safetensors"
    dtypes = dtypes_of_package() * 3
    write_random(source, rng, rng.sample(dtypes, len(dtypes)))
    expected, parcel = read_by_package(source), sennet.load(source)
    assert_equal(parcel, expected)
    sennet.save(parcel, saved)
    assert read_by_package(saved) == expected
    assert parcel.metadata == metadata_by_package(source) == metadata_by_package(saved)


def test_torch_tensors_cross_in_both_directions(tmp_path):
    """Here the package, and not this file's table, says what each type means."""
    torch, package = pytest.importorskip("torch"), pytest.importorskip("safetensors.torch")
    theirs, ours = tmp_path / "theirs.safetensors", tmp_path / "ours.safetensors"
    bits = torch.randint(2, (6, 32), dtype=torch.uint8, generator=torch.Generator().manual_seed(1))
    tensors = {dtype: bits.clone().view(getattr(torch, TYPES[dtype][0])) for dtype in dtypes_of_package()}
    package.save_file(tensors, theirs)
    parcel = sennet.load(theirs)
    for name, tensor in tensors.items():
        loaded = parcel[name].torch()
        assert (loaded.dtype, loaded.shape) == (tensor.dtype, tensor.shape)
        assert torch.equal(loaded.view(torch.uint8).cpu(), bits)

    base = torch.arange(120, device="cuda" if on_gpu() else "cpu").reshape(4, 5, 6).bfloat16()
    views = {"whole": base, "tied": base, "turned": base.permute(2, 0, 1), "part": base[1:, ::2], "one": base[1, 2, 3]}
    views |= {
        "none": base[:0],
        "repeated": base[0].expand(2, 5, 6),
        "odd": base[0, 0, :3].byte(),
        "wide": base.double(),
    }
    sennet.save(views, ours)
    read = package.load_file(ours)
    assert read.keys() == views.keys()
    for name, view in views.items():
        assert read[name].dtype == view.dtype and torch.equal(read[name], view.cpu()), name


def test_sharded_model_loads_by_its_index_or_its_folder(tmp_path):
    torch, hub = pytest.importorskip("torch"), pytest.importorskip("huggingface_hub")
    generator = torch.Generator().manual_seed(1)
    tensors = {f"layers.{i}.weight": torch.randn(301, 1001 + i, generator=generator).half() for i in range(24)}
    hub.save_torch_state_dict(tensors, tmp_path, max_shard_size="4MB")
    shards = list(tmp_path.glob("*.safetensors"))
    assert len(shards) > 2
    expected = read_by_package(*shards)
    assert expected.keys() == tensors.keys()
    for path in (tmp_path, tmp_path / "model.safetensors.index.json"):
        assert_equal(sennet.load(path), expected)


@pytest.mark.parametrize("model", ["distilbert/distilgpt2", "timm/resnet18.a1_in1k", "google-t5/t5-small"])
def test_model_from_the_hub_loads_as_the_package_reads_it(hub, model):
    file = Path(hub.hf_hub_download(model, "model.safetensors"))
    parcel = sennet.load(file.parents[2])  # the cache's folder for the model
    assert_equal(parcel, read_by_package(file))
    assert parcel.metadata == metadata_by_package(file)
