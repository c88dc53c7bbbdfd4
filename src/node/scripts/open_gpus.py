"""Starts CUDA through the driver's own library, and writes and reads the memory of each GPU whose PCI address is given.

Prints a line for each failure: the address or "-", CUDA's error code, and the words for it.
"""

import ctypes
import sys
from ctypes import byref, c_char_p, c_int, c_size_t, c_ubyte, c_uint64, c_void_p

PATTERN, SIZE = 0xA5, 1 << 16


class CudaError(Exception):
    pass


def call(cuda: ctypes.CDLL, function: str, *arguments: object) -> None:
    code = getattr(cuda, function)(*arguments)
    if code:
        name = c_char_p()
        cuda.cuGetErrorName(code, byref(name))
        raise CudaError(f"{code} {function} failed with error {code} {(name.value or b'').decode()}")


def use_memory(cuda: ctypes.CDLL, address: str) -> None:
    gpu, context, memory, copy = c_int(), c_void_p(), c_uint64(), (c_ubyte * SIZE)()
    call(cuda, "cuDeviceGetByPCIBusId", byref(gpu), address[-12:].encode())
    call(cuda, "cuDevicePrimaryCtxRetain", byref(context), gpu)
    call(cuda, "cuCtxSetCurrent", context)
    call(cuda, "cuMemAlloc_v2", byref(memory), c_size_t(SIZE))
    call(cuda, "cuMemsetD8_v2", memory, c_ubyte(PATTERN), c_size_t(SIZE))
    call(cuda, "cuMemcpyDtoH_v2", copy, memory, c_size_t(SIZE))
    call(cuda, "cuDevicePrimaryCtxRelease_v2", gpu)
    if set(copy) != {PATTERN}:
        raise CudaError("0 its memory does not hold what was written")


def main() -> None:
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
        call(cuda, "cuInit", 0)
    except (OSError, CudaError) as error:
        print("-", error if isinstance(error, CudaError) else f"0 {error}")
        return
    for address in sys.argv[1:]:
        try:
            use_memory(cuda, address)
        except CudaError as error:
            print(address, error)


main()
