"""The C library's element types, and its arithmetic on shapes and strides."""

from libc.stdint cimport int64_t, uint64_t

from sennet._c cimport *

from sennet._errors import Limit, OutOfRange

MAX_RANK = SN_MAX_RANK


cdef dict read_table():
    cdef dict numbers = {}
    cdef int number = 0
    while sn_element_name(<sn_element>number):
        numbers[sn_element_name(<sn_element>number).decode()] = number
        number += 1
    return numbers


cdef tuple dlpack_type(sn_element element):
    cdef sn_dlpack_type described = sn_element_dlpack(element)
    return described.code, described.bits, described.lanes


NUMBERS = read_table()  # each name's sn_element
NAMES = tuple(NUMBERS)
ITEM_SIZES = {name: sn_element_size(number) for name, number in NUMBERS.items()}
DLPACK_TYPES = {name: dlpack_type(number) for name, number in NUMBERS.items()}


cdef size_t read_shape(tuple shape, uint64_t *out) except? 0:
    if len(shape) > SN_MAX_RANK:
        raise Limit(f"the array has {len(shape)} dimensions, and the limit is {SN_MAX_RANK}")
    for i, count in enumerate(shape):
        out[i] = count
    return len(shape)


def dense_strides(str dtype, tuple shape) -> tuple[int, ...]:
    """Gives the strides, in bytes, of an array with no gaps whose last dimension varies fastest."""
    cdef uint64_t[SN_MAX_RANK] counts
    cdef int64_t[SN_MAX_RANK] steps
    cdef size_t rank = read_shape(shape, counts)
    if sn_shape_strides(NUMBERS[dtype], rank, counts, steps) != SN_OK:
        raise OutOfRange(sn_last_error().decode())
    return tuple([steps[i] for i in range(rank)])


def extent(str dtype, tuple shape, tuple strides) -> tuple[int, int]:
    """Gives the offsets, from the first element, of the array's lowest byte and of the byte after its highest."""
    cdef uint64_t[SN_MAX_RANK] counts
    cdef int64_t[SN_MAX_RANK] steps
    cdef int64_t low, high
    cdef size_t i, rank = read_shape(shape, counts)
    try:
        for i in range(rank):
            steps[i] = strides[i]
    except OverflowError:
        raise OutOfRange(f"the strides {strides} do not fit in 64 bits") from None
    if sn_shape_extent(NUMBERS[dtype], rank, counts, steps, &low, &high) != SN_OK:
        raise OutOfRange(sn_last_error().decode())
    return low, high
