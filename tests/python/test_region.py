"""PyTorch's tensors in a Region. test_region_alone.py has the tests that need the whole GPU."""

import contextlib
import gc
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import PATIENCE, built, eventually, host, need_gpu, pattern

import sennet
from sennet.torch import Region

need_gpu()
torch = pytest.importorskip("torch")
MIB, SLOW = 1 << 20, 100_000_000  # cycles, which are about 50 ms

SCRIPTS = {
    "holder": """
import numpy
held = sennet.Parcel.receive(parent)["x"]
parent.send(numpy.from_dlpack(held, device="cpu", copy=True)[-1].tobytes())
parent.recv(1)
del held
parent.recv(1)
""",
    "maker": """
import torch, sennet.torch
with sennet.torch.Region() as region:
    x = torch.arange(1000, dtype=torch.int32, device="cuda")
region.sleep()
region.wake()
sennet.Parcel({"x": x[10:]}, copy=False).send(parent)
parent.recv(1)
""",
    "leaver": """
import gc, os, torch, sennet.torch
regions, tensors = [sennet.torch.Region() for _ in range(4)], []
for region in regions:
    with region:
        tensors.append(torch.ones(1000, device="cuda"))
regions[0].sleep()
del regions[1]
if (child := os.fork()) == 0:
    try:
        region.sleep()
    except sennet.Forked:
        del regions, region
        gc.collect()
        os._exit(0)
    os._exit(1)
assert os.waitpid(child, 0)[1] == 0 and tensors[1].sum().item() == 1000
parcel = sennet.Parcel({"x": tensors[2]})
region.__enter__()
""",
}


@pytest.fixture(scope="module", autouse=True)
def others():
    """Gives each script's process and socket. They all start at once, since importing PyTorch is slow."""
    started = {}
    for name, source in SCRIPTS.items():
        ours, theirs = socket.socketpair()
        code = f"import socket, sennet\nparent = socket.socket(fileno={theirs.fileno()})\n{source}"
        with theirs:
            started[name] = subprocess.Popen([sys.executable, "-c", code], pass_fds=[theirs.fileno()]), ours
    yield started
    for process, connection in started.values():
        process.kill()
        process.wait()
        connection.close()


def filled(region, seed, size=1000):
    values = torch.from_numpy(pattern(seed, size))
    with region:
        return values.cuda()


def holds(tensor, seed):
    return (tensor.cpu().numpy() == pattern(seed, len(tensor))).all()


def test_addresses_and_values_outlast_sleeps():
    region = Region()
    small, large = filled(region, 1), filled(region, 2, 8 * MIB)
    outside = torch.ones(8 * MIB, device="cuda")
    assert region.size == 34 * MIB and "awake" in repr(region)
    for seed in (3, 4):
        region.sleep()
        assert region.is_asleep and region.host_size == region.size and outside.sum().item() == 8 * MIB
        region.wake()
        assert not region.is_asleep and holds(small, 1) and holds(large, seed - 1)
        large.copy_(torch.from_numpy(pattern(seed, 8 * MIB)))
    region.trim()
    region.sleep(discard=True)
    assert region.host_size == 0
    region.wake()
    assert small.fill_(7).sum().item() == 7000


def test_sleep_waits_for_work_on_any_stream():
    region = Region()
    x = filled(region, 1).fill_(0)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(SLOW)
        x.fill_(5)
    region.sleep()
    region.wake()
    assert x.sum().item() == 5000


def test_regions_nest_and_are_entered_on_several_threads():
    first, second, kept = Region(), Region("cuda:0"), []

    def take(mebibytes):
        kept.append(torch.empty(mebibytes * MIB, dtype=torch.uint8, device="cuda"))

    def take_in_first():
        with first:
            take(12)

    with first, ThreadPoolExecutor() as other:
        with second:
            take(14)
            take_in_first()
            take(16)
        take(18)
        other.submit(take, 20).result()
        other.submit(take_in_first).result()
        with pytest.raises(sennet.InUse, match="still inside"):
            first.sleep()
    assert (first.size, second.size) == (42 * MIB, 30 * MIB)


def test_captured_graph_replays_after_a_wake():
    region, graph = Region(), torch.cuda.CUDAGraph()
    x = filled(region, 1)
    expected = (x * 2 + 1).cpu()
    with torch.cuda.graph(graph), region:
        y = x * 2 + 1
    assert region.size == 4 * MIB
    with region:
        bystanders = [torch.zeros_like(x) for _ in range(4)]
    region.sleep()
    region.wake()
    graph.replay()
    assert torch.equal(y.cpu(), expected) and not any(tensor.any() for tensor in bystanders)


def test_sleeping_region_refuses_what_would_fault():
    region = Region()
    x = filled(region, 1)
    region.sleep()
    with pytest.raises(sennet.InUse, match="asleep"), region:
        pass
    for copy in (False, True):
        with pytest.raises(sennet.OutOfRange, match="asleep"):
            sennet.Parcel({"x": x}, copy=copy)
    region.wake()
    assert holds(x, 1)


def test_too_large_a_tensor_is_out_of_memory():
    region = Region()
    with pytest.raises(torch.OutOfMemoryError), region:
        torch.empty(1 << 40, dtype=torch.uint8, device="cuda")
    assert region.size == 0 and holds(filled(region, 1), 1)


def test_tensors_outlive_a_region_that_goes_inside_another():
    region = Region()
    x = filled(region, 1)
    memory = region._memory
    with Region():
        del region
        gc.collect()
    torch.cuda.empty_cache()
    assert holds(x, 1) and memory.size == 2 * MIB
    del x
    torch.cuda.empty_cache()
    assert memory.size == 0


def test_store_takes_a_snapshot(store):
    region = Region()
    x = filled(region, 1)
    store.put("key", {"x": x})
    region.sleep(discard=True)
    assert (host(store.get("key")["x"]) == pattern(1, 1000)).all()


def test_sleep_is_refused_while_a_worker_holds_a_tensor(others):
    worker, connection = others["holder"]
    region = Region()
    x = filled(region, 1)
    with sennet.Parcel({"x": x}, copy=False) as parcel:
        parcel.send(connection)
        assert connection.recv(4) == pattern(1, 1000)[-1].tobytes()
    with pytest.raises(sennet.InUse, match=f"process {worker.pid} "):
        region.sleep()
    connection.send(b"x")

    def sleeps():
        with contextlib.suppress(sennet.InUse):
            region.sleep()
        return region.is_asleep

    eventually(sleeps)
    region.wake()
    assert holds(x, 1)


def test_tensor_survives_its_maker(others):
    maker, connection = others["maker"]
    parcel = sennet.Parcel.receive(connection, timeout=PATIENCE)
    maker.kill()
    maker.wait()
    assert parcel["x"].torch().tolist() == list(range(10, 1000))


def test_nothing_crashes_in_a_forked_child_or_at_exit(others):
    assert others["leaver"][0].wait(PATIENCE) == 0


def test_code_in_the_manual_runs():
    names = {}
    exec(built("manual/pytorch.3.python").read_text(), names)
    assert not names["weights"].is_asleep and names["y"].shape == (8, 1024) and names["y"].isfinite().all()
