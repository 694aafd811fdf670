"""What a body or a file holds, whatever its format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from calibrant.errors import InvalidInputError, InvalidRowError, listed, quote
from calibrant.numerics.arrays import Integers
from calibrant.rows import Batch
from calibrant.schemas.base import Notice


@dataclass(slots=True)
class Payload:
    rows: dict[str, object]
    origin: "Origin | None" = None

    def validate(self, read: Callable[..., Batch], *arguments: object) -> Batch:
        """``read(rows, *arguments)``, with a bad row named as its file would name it."""
        try:
            batch = read(
                self.rows | {"columns": self.origin.columns} if self.origin else self.rows,
                *arguments,
            )
        except InvalidRowError as error:
            if self.origin is None:
                raise
            raise self.origin.locate(error) from None
        if self.origin:
            batch.notices = self.origin.notices
        return batch


@dataclass(frozen=True)
class Origin:
    """Where the rows of a table stood."""

    unit: str
    numbers: Sequence[int] | Integers
    columns: dict[str, list[str]]
    notices: tuple[Notice, ...]

    def locate(self, error: InvalidRowError) -> InvalidInputError:
        names, (row, *rest) = self.columns[error.field], error.index
        names = [names[rest[0]]] if rest and len(names) > 1 else names
        place = (
            f"{self.unit} {self.numbers[row]}, column{'s' * (len(names) > 1)} "
            f"{listed(map(quote, names))}"
        )
        return InvalidInputError(f"{place}: the value {error.complaint}", error.code)
