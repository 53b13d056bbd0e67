"""Tune the memory allocator for large arrays on a CPU."""

import ctypes
import platform


def keep_freed_memory() -> None:
    """Make glibc keep the memory of freed tensors. Otherwise a large CPU batch spends most of its time in page faults.

    This affects the whole process, so the commands call it and `fit` does not. Without glibc it does nothing.
    """
    if platform.libc_ver()[0] == "glibc":
        most_mappings, trim_threshold = -4, -1
        ctypes.CDLL(None).mallopt(most_mappings, 0)
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
