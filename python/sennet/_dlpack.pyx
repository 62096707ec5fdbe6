"""DLPack 1.x capsules, and the unversioned ones that came before, in both directions."""

from cpython.exc cimport PyErr_Fetch, PyErr_Restore
from cpython.memoryview cimport PyMemoryView_GET_BUFFER
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_New
from cpython.ref cimport Py_INCREF, Py_XDECREF, PyObject
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport calloc, free

import atexit

cdef extern from "Python.h":
    int PyGILState_Check() nogil
    int Py_IsInitialized() nogil

cdef struct Tensor:
    void *data
    int32_t device_type
    int32_t device_id
    int32_t rank
    uint8_t code
    uint8_t bits
    uint16_t lanes
    int64_t *shape
    int64_t *strides
    uint64_t byte_offset

cdef struct Unversioned:
    Tensor tensor
    void *context
    void (*deleter)(Unversioned *) noexcept nogil

cdef struct Versioned:
    uint32_t major
    uint32_t minor
    void *context
    void (*deleter)(Versioned *) noexcept nogil
    uint64_t flags
    Tensor tensor

cdef enum:
    READ_ONLY = 1
    IS_COPIED = 2

cdef const char *UNVERSIONED = "dltensor"
cdef const char *VERSIONED = "dltensor_versioned"

VERSION = (1, 1)
CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13

# Each element's code, bits and lanes.
cdef dict TYPES = {
    **{f"int{bits}": (0, bits, 1) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits, 1) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (2, bits, 1) for bits in (16, 32, 64)},
    "bfloat16": (4, 16, 1),
    **{f"complex{bits}": (5, bits, 1) for bits in (32, 64, 128)},
    "bool": (6, 8, 1),
    **{
        f"float8_{name}": (code, 8, 1)
        for code, name in enumerate("e3m4 e4m3 e4m3b11fnuz e4m3fn e4m3fnuz e5m2 e5m2fnuz e8m0fnu".split(), 7)
    },
    "float4_e2m1fn_x2": (17, 4, 2),
}
cdef dict NAMES = {value: name for name, value in TYPES.items()}
ITEM_SIZES = {name: bits * lanes // 8 for name, (_, bits, lanes) in TYPES.items()}

cdef bint exiting = False


@atexit.register
def _note_exit() -> None:
    global exiting
    exiting = True


cdef void let_go(void *block, void *keeper) noexcept nogil:
    """A deleter may run on any thread. One that asks for the GIL while Python exits is killed where it stands."""
    cdef PyObject *kind
    cdef PyObject *value
    cdef PyObject *traceback
    free(block)
    if not exiting or (Py_IsInitialized() and PyGILState_Check()):
        with gil:
            PyErr_Fetch(&kind, &value, &traceback)
            Py_XDECREF(<PyObject *>keeper)
            PyErr_Restore(kind, value, traceback)


cdef void delete_unversioned(Unversioned *managed) noexcept nogil:
    let_go(managed, managed.context)


cdef void delete_versioned(Versioned *managed) noexcept nogil:
    let_go(managed, managed.context)


cdef void destroy_capsule(object capsule) noexcept:
    """Whoever takes the tensor renames the capsule."""
    if PyCapsule_IsValid(capsule, VERSIONED):
        delete_versioned(<Versioned *>PyCapsule_GetPointer(capsule, VERSIONED))
    elif PyCapsule_IsValid(capsule, UNVERSIONED):
        delete_unversioned(<Unversioned *>PyCapsule_GetPointer(capsule, UNVERSIONED))


def write(
    keeper: object,
    uintptr_t address,
    tuple device,
    str dtype,
    tuple shape,
    tuple strides,
    bint read_only,
    bint copied,
    bint versioned,
) -> object:
    """Makes a capsule that holds `keeper` until its array is dropped. Strides are in bytes."""
    cdef Tensor tensor
    tensor.data = <void *>address
    tensor.byte_offset = 0
    tensor.device_type, tensor.device_id = device
    tensor.code, tensor.bits, tensor.lanes = TYPES[dtype]
    tensor.rank = <int32_t>len(shape)
    cdef int64_t item_size = tensor.bits * tensor.lanes // 8
    cdef Versioned *managed = <Versioned *>calloc(1, sizeof(Versioned) + 2 * len(shape) * sizeof(int64_t))
    if not managed:
        raise MemoryError
    tensor.shape = <int64_t *>(managed + 1)
    tensor.strides = tensor.shape + tensor.rank
    try:
        for i in range(tensor.rank):
            tensor.shape[i], tensor.strides[i] = shape[i], strides[i]
            if tensor.strides[i] % item_size and tensor.shape[i] > 1:
                raise BufferError(f"DLPack cannot express strides of {strides} bytes between {dtype} elements")
            tensor.strides[i] //= item_size
        if versioned:
            managed[0] = Versioned(
                1, 1, <void *>keeper, delete_versioned, read_only * READ_ONLY | copied * IS_COPIED, tensor
            )
        else:
            (<Unversioned *>managed)[0] = Unversioned(tensor, <void *>keeper, delete_unversioned)
        capsule = PyCapsule_New(managed, VERSIONED if versioned else UNVERSIONED, destroy_capsule)
    except BaseException:
        free(managed)
        raise
    Py_INCREF(keeper)
    return capsule


def read(capsule: object) -> tuple:
    """Gives the address, device, dtype, shape, strides in bytes or None, and whether the array is read-only.

    The tensor stays the capsule's, so it is valid for as long as that is held.
    """
    cdef Versioned *managed = NULL
    cdef Tensor *tensor
    if PyCapsule_IsValid(capsule, VERSIONED):
        managed = <Versioned *>PyCapsule_GetPointer(capsule, VERSIONED)
        if managed.major != 1:
            raise BufferError(f"the array speaks DLPack {managed.major}.{managed.minor}, and sennet 1.x")
        tensor = &managed.tensor
    else:
        tensor = &(<Unversioned *>PyCapsule_GetPointer(capsule, UNVERSIONED)).tensor
    dtype = NAMES.get((tensor.code, tensor.bits, tensor.lanes))
    if dtype is None:
        raise TypeError(f"sennet has no element of DLPack code {tensor.code}, with {tensor.lanes} x {tensor.bits} bits")
    return (
        <uintptr_t>tensor.data + tensor.byte_offset,
        (tensor.device_type, tensor.device_id),
        dtype,
        tuple([tensor.shape[i] for i in range(tensor.rank)]),
        tuple([tensor.strides[i] * ITEM_SIZES[dtype] for i in range(tensor.rank)]) if tensor.strides else None,
        managed != NULL and managed.flags & READ_ONLY != 0,
    )


def address_of(view: memoryview) -> int:
    """Where a view's first element is, which Python itself does not tell."""
    return <uintptr_t>PyMemoryView_GET_BUFFER(view).buf
