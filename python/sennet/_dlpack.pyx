"""DLPack 1.x capsules, and the unversioned ones that came before, in both directions."""

from cpython.exc cimport PyErr_Fetch, PyErr_Restore
from cpython.memoryview cimport PyMemoryView_GET_BUFFER
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_New
from cpython.ref cimport Py_INCREF, Py_XDECREF, PyObject
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport calloc, free

import atexit

from sennet._elements import DLPACK_TYPES, ITEM_SIZES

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

cdef dict NAMES = {described: name for name, described in DLPACK_TYPES.items()}

cdef bint exiting = False


@atexit.register
def _note_exit() -> None:
    global exiting
    exiting = True


cdef void free_and_drop(void *block, void *owner) noexcept nogil:
    """A deleter may run on any thread. Python kills a thread that asks for the GIL during exit, so then it leaks."""
    cdef PyObject *kind
    cdef PyObject *value
    cdef PyObject *traceback
    free(block)
    if not exiting or (Py_IsInitialized() and PyGILState_Check()):
        with gil:
            PyErr_Fetch(&kind, &value, &traceback)
            Py_XDECREF(<PyObject *>owner)
            PyErr_Restore(kind, value, traceback)


cdef void delete_unversioned(Unversioned *managed) noexcept nogil:
    free_and_drop(managed, managed.context)


cdef void delete_versioned(Versioned *managed) noexcept nogil:
    free_and_drop(managed, managed.context)


cdef void destroy_capsule(object capsule) noexcept:
    """A library that takes the tensor renames the capsule, and calls the deleter itself."""
    if PyCapsule_IsValid(capsule, VERSIONED):
        delete_versioned(<Versioned *>PyCapsule_GetPointer(capsule, VERSIONED))
    elif PyCapsule_IsValid(capsule, UNVERSIONED):
        delete_unversioned(<Unversioned *>PyCapsule_GetPointer(capsule, UNVERSIONED))


def write(
    owner: object,
    uintptr_t address,
    tuple device,
    str dtype,
    tuple shape,
    tuple strides,
    bint read_only,
    bint copied,
    bint versioned,
) -> object:
    """Makes a capsule that holds `owner` until its array is dropped. Strides are in bytes."""
    cdef Tensor tensor
    tensor.data = <void *>address
    tensor.byte_offset = 0
    tensor.device_type, tensor.device_id = device
    tensor.code, tensor.bits, tensor.lanes = DLPACK_TYPES[dtype]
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
                1, 1, <void *>owner, delete_versioned, read_only * READ_ONLY | copied * IS_COPIED, tensor
            )
        else:
            (<Unversioned *>managed)[0] = Unversioned(tensor, <void *>owner, delete_unversioned)
        capsule = PyCapsule_New(managed, VERSIONED if versioned else UNVERSIONED, destroy_capsule)
    except BaseException:
        free(managed)
        raise
    Py_INCREF(owner)
    return capsule


def read(capsule: object) -> tuple:
    """Gives the address, device, dtype, shape, strides in bytes or None, and whether the array is read-only.

    The capsule keeps the tensor, so the address is valid for as long as the capsule is held.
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
    """Gives the address of a view's first element, which Python does not expose."""
    return <uintptr_t>PyMemoryView_GET_BUFFER(view).buf
