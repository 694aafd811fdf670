"""Array types, and their form inside stored documents."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, GetPydanticSchema
from pydantic_core import core_schema

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Booleans = NDArray[np.bool_]
Index = slice | Integers | Booleans
CHUNK = 16_384


def _stored(dimensions: int, dtype: type, item: core_schema.CoreSchema) -> GetPydanticSchema:
    """Build the pydantic schema of an array that is stored as nested JSON lists."""
    for _ in range(dimensions):
        item = core_schema.list_schema(item, fail_fast=True)

    def read(value: Any, read_lists: core_schema.ValidatorFunctionWrapHandler) -> Any:
        return np.asarray(value if isinstance(value, np.ndarray) else read_lists(value), dtype)

    write = core_schema.plain_serializer_function_ser_schema(np.ndarray.tolist)
    schema = core_schema.no_info_wrap_validator_function(read, item, serialization=write)
    return GetPydanticSchema(lambda _type, _handler: schema)


_NUMBER = core_schema.float_schema(strict=True, allow_inf_nan=False, ge=-1e200, le=1e200)
Vector = Annotated[Floats, _stored(1, np.float64, _NUMBER)]
Matrix = Annotated[Floats, _stored(2, np.float64, _NUMBER)]


class Parameters(BaseModel):
    """Numbers that are stored as JSON and checked when they come back."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def chunks(n: int, size: int = CHUNK) -> list[slice]:
    """Slices small enough for their temporaries to stay in the processor's cache."""
    return [slice(start, start + size) for start in range(0, n, size)]


def dot(left: Floats, right: Floats) -> float:
    """The inner product. BLAS would wake its threads, which costs more than they save here."""
    return float(np.einsum("i,i", left, right))


def mean(values: Floats, weights: Floats) -> float:
    return dot(values, weights) / float(weights.sum())


def effective_size(weights: Floats) -> float:
    """Kish's effective sample size, (Σw)² / Σw²."""
    return float(weights.sum()) ** 2 / dot(weights, weights)


def group_sums(values: Floats, groups: Integers | None, count: int = 0) -> Floats:
    """The sum over each of at least ``count`` groups. Without groups, each row is its own."""
    return values if groups is None else np.asarray(np.bincount(groups, values, count), np.float64)


def is_sorted(values: Floats) -> bool:
    return bool((values[1:] >= values[:-1]).all())


def sort_rows(
    scores: Floats, positive: NDArray[Any], weights: Floats
) -> tuple[Floats, Floats, Floats]:
    """Sort binary scores, labels and weights by score. Labels become 1.0 and 0.0."""
    if is_sorted(scores):
        return scores, positive.astype(np.float64, copy=False), weights
    if weights.min() < weights.max():
        order = np.argsort(scores)
        return scores[order], positive[order].astype(np.float64), weights[order]
    # Sorting each class's values and merging the two runs takes about half as long as argsort.
    negatives = scores.compress(positive == 0)
    positives = scores.compress(positive == 1)
    runs = np.concatenate([np.sort(negatives), np.sort(positives)])
    order = np.argsort(runs, kind="stable")
    return runs[order], (order >= len(negatives)).astype(np.float64), weights


def run_starts(ordered: NDArray[Any]) -> Integers:
    """The index at which each run of equal values begins."""
    return np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1]]))


def run_sums(values: Floats, starts: Integers) -> Floats:
    """The sum of ``values`` over each run."""
    return values if len(starts) == len(values) else np.add.reduceat(values, starts)


def quantile_edges(ordered: Floats, mass: Floats, bins: int) -> Floats:
    """The lower edges of at most ``bins`` bins of equal mass, which never split a tie.

    ``mass`` is the running total of the weights.
    """
    # The nudge keeps rounding in the weights from moving a row that sits exactly on a cut.
    cuts = mass[-1] * (np.arange(bins) / bins) * (1 + 1e-10)
    return np.unique(ordered[np.searchsorted(mass, cuts, side="right")])
