"""Independent runs, on every core."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from typing import Any, TypeVar

Outcome = TypeVar("Outcome")


@cache
def _pool() -> ProcessPoolExecutor:
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", NUMBA_NUM_THREADS="1")
    return ProcessPoolExecutor(mp_context=get_context("spawn"))


def spread(work: Callable[..., Outcome], *arguments: Iterable[Any]) -> list[Outcome]:
    """Like ``map``."""
    return list(_pool().map(work, *arguments))
