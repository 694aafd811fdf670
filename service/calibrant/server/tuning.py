"""Process-wide settings for a worker that answers thousands of requests a second."""

import ctypes
import gc
import platform
import sys

from threadpoolctl import threadpool_limits

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MIB = 1 << 20


def tune_process() -> None:
    threadpool_limits(1)  # workers are the parallelism
    # A full collection would walk every imported module: a pause of tens of milliseconds.
    gc.collect()
    gc.freeze()
    # By default, a thread that parses a file could keep the event loop waiting 5 ms at a time.
    sys.setswitchinterval(0.0005)
    if platform.libc_ver()[0] == "glibc":
        # It would hand each large buffer back to the kernel, and fault it in again for the next
        # request. That took a third of the time of a call with 100,000 scores.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * _MIB)
        libc.mallopt(_M_TRIM_THRESHOLD, 128 * _MIB)
