MAX_RANK: int
NUMBERS: dict[str, int]
NAMES: tuple[str, ...]
ITEM_SIZES: dict[str, int]
DLPACK_TYPES: dict[str, tuple[int, int, int]]

def dense_strides(dtype: str, shape: tuple[int, ...]) -> tuple[int, ...]: ...
def extent(dtype: str, shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, int]: ...
