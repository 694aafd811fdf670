"""The arithmetic that a target must offer, on tables with one row for each prediction."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from calibrant.maps.knots import KnotMap
from calibrant.maps.segments import Effect
from calibrant.numerics.arrays import Floats

Operation = Literal["Add", "Sub", "Mul", "Div", "Exp", "Log", "Abs", "Max", "Min"]
Operand: TypeAlias = "Value | float | Floats"
"""A constant may have one number for each column. One column broadcasts to many."""


@dataclass(frozen=True)
class Value:
    algebra: "Algebra"
    held: Any
    """How the target refers to it."""
    width: int

    def __add__(self, other: Operand) -> "Value":
        return self.algebra.apply("Add", self, other)

    def __sub__(self, other: Operand) -> "Value":
        return self.algebra.apply("Sub", self, other)

    def __rsub__(self, other: float) -> "Value":
        return self.algebra.apply("Sub", other, self)

    def __mul__(self, other: Operand) -> "Value":
        return self.algebra.apply("Mul", self, other)

    def __truediv__(self, other: Operand) -> "Value":
        return self.algebra.apply("Div", self, other)

    def __rtruediv__(self, other: float) -> "Value":
        return self.algebra.apply("Div", other, self)

    def __abs__(self) -> "Value":
        return self.algebra.apply("Abs", self)

    def exp(self) -> "Value":
        return self.algebra.apply("Exp", self)

    def log(self) -> "Value":
        return self.algebra.apply("Log", self)

    def at_least(self, low: float) -> "Value":
        return self.algebra.apply("Max", self, low)

    def at_most(self, high: float) -> "Value":
        return self.algebra.apply("Min", self, high)

    def clip(self, low: float, high: float) -> "Value":
        return self.at_least(low).at_most(high)

    def kept(self) -> "Value":
        """Mark a value that is used many times, so that the target can compute it once."""
        return self.algebra.keep(self)


class Algebra(ABC):
    @abstractmethod
    def apply(self, operation: Operation, *operands: Operand) -> Value: ...

    @abstractmethod
    def across(self, operation: Literal["Add", "Max"], value: Value) -> Value:
        """Each row's sum, or its largest."""

    @abstractmethod
    def if_below(self, value: Value, limit: float, then: float, otherwise: Value) -> Value:
        """Give ``then`` where a one-column ``value`` is below ``limit``, else ``otherwise``."""

    @abstractmethod
    def matvec(self, matrix: Floats, value: Value) -> Value: ...

    @abstractmethod
    def column(self, value: Value, index: int) -> Value: ...

    @abstractmethod
    def join(self, columns: Sequence[Value]) -> Value: ...

    @abstractmethod
    def interpolate(self, knots: KnotMap, value: Value) -> Value: ...

    @abstractmethod
    def look_up(self, effect: Effect, table: Floats) -> Value:
        """The row of ``table`` for each prediction's segment, or zeros."""

    @abstractmethod
    def feature(self, name: str) -> tuple[Value, Value]:
        """The input of that name with 0 for a null, and 1 or 0 for whether it is known."""

    def keep(self, value: Value) -> Value:
        """Name a value for reuse, in targets that would otherwise compute it again."""
        return value
