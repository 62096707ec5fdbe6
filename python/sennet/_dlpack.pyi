VERSION: tuple[int, int]
CPU: int
CUDA: int
CUDA_HOST: int
CUDA_MANAGED: int
ITEM_SIZES: dict[str, int]
DLPACK_TYPES: dict[str, tuple[int, int, int]]

def write(
    owner: object,
    address: int,
    device: tuple[int, int],
    dtype: str,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    read_only: bool,
    copied: bool,
    versioned: bool,
) -> object: ...
def read(capsule: object) -> tuple[int, tuple[int, int], str, tuple[int, ...], tuple[int, ...] | None, bool]: ...
def address_of(view: memoryview) -> int: ...
