"""What a body or a file holds, whatever its format, before it is checked."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from calibrant.errors import InvalidInputError, InvalidRowError, listed, quote, say
from calibrant.numerics.arrays import Integers
from calibrant.rows.checking import read_labeled
from calibrant.rows.container import Rows
from calibrant.rows.space import Space
from calibrant.schemas.options import LabeledOptions


@dataclass(slots=True)
class Payload:
    rows: dict[str, object]
    origin: "Origin | None" = None

    def labeled(self, space: Space, options: LabeledOptions) -> Rows:
        return self.validate(read_labeled, space, options.skip_missing)

    def validate(self, read: Callable[..., Rows], *arguments: object) -> Rows:
        """``read(rows, *arguments)``, with a bad row named as its file would name it."""
        try:
            rows = read(
                self.rows | {"columns": self.origin.columns} if self.origin else self.rows,
                *arguments,
            )
        except InvalidRowError as error:
            if self.origin is None:
                raise
            raise self.origin.locate(error) from None
        except InvalidInputError as error:
            if self.origin is None or error.code != "missing_field":
                raise
            place = f"{self.origin.unit} {self.origin.numbers[0]}: "
            raise InvalidInputError(say(place, error.detail), error.code) from None
        return rows


@dataclass(frozen=True)
class Origin:
    """Where the rows of a table stood."""

    unit: str
    numbers: Sequence[int] | Integers
    columns: dict[str, list[str]]

    def locate(self, error: InvalidRowError) -> InvalidInputError:
        names, (row, *rest) = self.columns[error.field], error.index
        names = [names[rest[0]]] if rest and len(names) > 1 else names
        place = (
            f"{self.unit} {self.numbers[row]}, column{'s' * (len(names) > 1)} "
            f"{listed(map(quote, names))}"
        )
        is_blank = isinstance(error.value, float) and math.isnan(error.value)
        complaint = say("is empty or NA, but ", error.rule) if is_blank else error.complaint
        return InvalidInputError(say(f"{place}: the value ", complaint), error.code)
