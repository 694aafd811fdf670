"""Holding BLAS to one thread while any fit runs.

A fit's products are small: more threads slow it several times over, and change its last bits.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import ThreadpoolController


class OneThread:
    """The limit is the whole process's, so the first fit sets it and the last one lifts it."""

    def __init__(self) -> None:
        self._libraries = ThreadpoolController()
        self._limit = ExitStack()
        self._fits = 0
        self._lock = threading.Lock()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._fits:
                self._limit.enter_context(self._libraries.limit(limits=1, user_api="blas"))
            self._fits += 1
        try:
            yield
        finally:
            with self._lock:
                self._fits -= 1
                if not self._fits:
                    self._limit.close()
