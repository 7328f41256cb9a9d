"""Sets Python's collector and the C allocator for a stream of large, short-lived buffers."""

import ctypes
import gc
import platform

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
KEPT_FREE_BYTES, LARGEST_REUSED_BYTES = 128 * 2**20, 32 * 2**20


def tune_memory() -> None:
    """Call it once everything is imported and started."""
    # The collector would otherwise walk every module's objects while events are decoded.
    gc.freeze()
    gc.set_threshold(5000, 10, 10)
    # glibc would hand each batch's memory back to the kernel, and fault it in again for the next.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, KEPT_FREE_BYTES)
        mallopt(_M_MMAP_THRESHOLD, LARGEST_REUSED_BYTES)
