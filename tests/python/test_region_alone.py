"""The tests of a Region that measure or fill the GPU's memory, so that no other test may run beside them."""

import pytest
from support import need_gpu

import sennet
from sennet.torch import Region

need_gpu()
torch = pytest.importorskip("torch")
SIZE = 256 << 20  # of each of four tensors


def free_bytes():
    return torch.cuda.mem_get_info()[0]


def region_with_tensors():
    with Region() as region:
        tensors = [torch.full((SIZE,), value, dtype=torch.uint8, device="cuda") for value in range(1, 5)]
    assert is_whole(tensors)  # This also loads the kernels, which takes memory.
    torch.cuda.empty_cache()
    return region, tensors


def is_whole(tensors):
    return [(tensor.min().item(), tensor.max().item()) for tensor in tensors] == [(n, n) for n in range(1, 5)]


@pytest.mark.parametrize("discard", [False, True])
def test_sleep_gives_the_memory_back(discard):
    region, _tensors = region_with_tensors()
    before = free_bytes()
    region.sleep(discard=discard)
    assert free_bytes() - before > 3.5 * SIZE
    region.wake()
    assert abs(free_bytes() - before) < SIZE / 2


def test_wake_on_a_full_gpu_changes_nothing_and_can_be_tried_again():
    region, tensors = region_with_tensors()
    region.sleep()
    hog = torch.empty(free_bytes() - 5 * SIZE // 2, dtype=torch.uint8, device="cuda")
    before = free_bytes()
    with pytest.raises(sennet.OutOfMemory, match="stays asleep"):
        region.wake()
    assert region.is_asleep and free_bytes() > before - SIZE / 2
    del hog  # PyTorch keeps this memory in its cache, which the wake must empty.
    region.wake()
    assert is_whole(tensors)
