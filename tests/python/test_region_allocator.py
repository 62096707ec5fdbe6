"""The functions that PyTorch allocates a Region's memory with, called as PyTorch calls them. They need no GPU."""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from support import PATIENCE, blocked_stream, host, pattern

import sennet
import sennet.torch
from sennet import _core

PAGE = 2 << 20
plugin = ctypes.CDLL(_core.__file__)
allocate, free = plugin.sennet_torch_allocate, plugin.sennet_torch_free
allocate.argtypes, allocate.restype = [ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p], ctypes.c_void_p
free.argtypes, free.restype = [ctypes.c_void_p, *allocate.argtypes], None


class Tensor:
    def __init__(self, address):
        self.__cuda_array_interface__ = {"version": 3, "shape": (64,), "typestr": "<i4", "data": (address, False)}


@pytest.fixture
def region():
    with _core.RegionCore(0) as made:
        _core.route_allocations(0, made)
        yield made
        _core.route_allocations(0, None)


def test_only_the_routed_thread_and_device_allocate(region):
    address = allocate(PAGE, 0, None)
    assert address and region.size == PAGE
    with ThreadPoolExecutor() as other:
        assert other.submit(allocate, PAGE, 0, None).result() is None
        assert [allocate(PAGE, ordinal, None) for ordinal in (1, -1, 1000)] == [None] * 3
        assert allocate(1 << 50, 0, None) is None
        other.submit(free, address, PAGE, 0, None).result()
    assert region.size == 0


def test_memory_is_shared_in_place_and_sleeps(region):
    address = allocate(PAGE, 0, None)
    tensor = Tensor(address + 512)
    with sennet.Parcel({"x": tensor}, copy=False) as parcel:
        parcel["x"].copy_from(pattern(1, 64))
        with pytest.raises(sennet.InUse, match="a parcel in this process"):
            region.sleep()
    region.sleep()
    assert region.is_asleep and region.host_size == PAGE and allocate(PAGE, 0, None) is None
    for copy in (False, True):
        with pytest.raises(sennet.OutOfRange, match="asleep"):
            sennet.Parcel({"x": tensor}, copy=copy)
    region.wake()
    region.trim()
    assert (host(sennet.Parcel({"x": tensor})["x"]) == pattern(1, 64)).all() and region.host_size == 0
    free(address, PAGE, 0, None)


def test_free_works_while_asleep_and_after_the_region_has_gone(region):
    first, second = allocate(PAGE, 0, None), allocate(PAGE, 0, None)
    region.sleep()
    free(first, PAGE, 0, None)
    assert (region.size, region.host_size) == (PAGE, PAGE)
    region.wake()
    region.close()
    assert _core.allocation_at(second) and allocate(PAGE, 0, None) is None
    free(second, PAGE, 0, None)
    assert _core.allocation_at(second) is None


def test_free_waits_for_work_on_any_stream(region):
    address = allocate(PAGE, 0, None)
    with ThreadPoolExecutor() as other:
        with blocked_stream():
            freeing = other.submit(free, address, PAGE, 0, None)
            assert not wait([freeing], 0.1).done and region.size == PAGE
        freeing.result(PATIENCE)
    assert region.size == 0


def test_free_during_a_capture_is_put_off(region):
    library, stream, graph = ctypes.CDLL(sennet.get_library()), sennet.Stream(), ctypes.c_uint64()
    first, second = allocate(PAGE, 0, None), allocate(PAGE, 0, None)
    assert library.sn_capture_begin(ctypes.c_uint64(stream.c_handle)) == 0
    free(first, PAGE, 0, None)
    assert library.sn_capture_end(ctypes.c_uint64(stream.c_handle), ctypes.byref(graph)) == 0
    assert library.sn_graph_release(graph) == 0 and region.size == 2 * PAGE
    free(second, PAGE, 0, None)
    assert region.size == 0


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_forked_child_neither_allocates_nor_frees(region):
    address = allocate(PAGE, 0, None)
    if (child := os.fork()) == 0:
        free(address, PAGE, 0, None)
        os._exit(allocate(PAGE, 0, None) is not None)
    assert os.waitpid(child, 0)[1] == 0 and region.size == PAGE
    free(address, PAGE, 0, None)


@pytest.mark.parametrize("has_gpu, cause", [(False, "PyTorch has no GPU"), (True, "software device")])
def test_region_says_why_it_cannot_be_made(has_gpu, cause, monkeypatch):
    monkeypatch.setattr(pytest.importorskip("torch").cuda, "is_available", lambda: has_gpu)
    monkeypatch.setattr(_core, "driver", lambda: "soft")
    with pytest.raises(sennet.Unsupported, match=cause):
        sennet.torch.Region()
