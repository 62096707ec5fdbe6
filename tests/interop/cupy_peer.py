"""A CuPy program that has never heard of sennet. It reads pattern 1 by legacy handle, and gives back pattern 2."""

import socket
import struct

import cupy

RAW_MEMORY = struct.Struct("64sQQ")


def pattern(seed, size):
    return ((seed * 2654435761 + cupy.arange(size // 4) * 40503 + 1) % 2**32).astype(cupy.uint32)


test = socket.socket(fileno=3)
handle, offset, size = RAW_MEMORY.unpack(test.recv(RAW_MEMORY.size))
cupy.zeros(1)
base = cupy.cuda.runtime.ipcOpenMemHandle(handle)
pointer = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(base, offset + size, None), offset)
assert (cupy.ndarray(size // 4, cupy.uint32, pointer) == pattern(1, size)).all()
cupy.cuda.runtime.ipcCloseMemHandle(base)

ours = pattern(2, size)
cupy.cuda.runtime.deviceSynchronize()
block = cupy.cuda.Memory(size)
cupy.cuda.MemoryPointer(block, 0).copy_from_device(ours.data, size)
cupy.cuda.runtime.deviceSynchronize()
test.send(RAW_MEMORY.pack(cupy.cuda.runtime.ipcGetMemHandle(block.ptr), 0, size))
test.recv(8)
