"""Files in which each row lists its classes in an order of its own, such as by score."""

import ast
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from numpy.typing import NDArray

from calibrant.errors import InvalidInputError, InvalidRowError, Option, listed, quote, say
from calibrant.rows.checks.labels import naturally


class RowClasses:
    """Puts every row's scores in one order: that of the first row's classes, sorted."""

    def __init__(self) -> None:
        self.names: list[str] = []

    def in_order(self, classes: Sequence[object], scores: Any) -> list[Any]:
        """Reorder each row's scores from the order of its ``classes`` to that of ``names``."""
        rows: list[Any] = []
        for row, (cell, numbers) in enumerate(zip(classes, scores, strict=True)):
            names = _names(cell)
            self.names = self.names or sorted(set(names or ()), key=naturally)
            if numbers is None:
                rows.append(None)
                continue
            if not names or sorted(names, key=naturally) != self.names:
                rule = f"each row must list the classes {listed(map(quote, self.names))} once."
                raise InvalidRowError("row_classes", (row,), cell, rule)
            if not hasattr(numbers, "__len__") or len(numbers) != len(names):
                rule = f"each row needs a score for each of its {len(names)} classes."
                raise InvalidRowError("scores", (row,), numbers, rule)
            rows.append([numbers[names.index(name)] for name in self.names])
        return rows


def refuse_changing_orders(name: str, cells: Sequence[object] | NDArray[Any]) -> None:
    """Refuse a column whose rows list the same classes in different orders.

    A score's position would then not identify its class.
    """
    if not len(cells) or not isinstance((_list(cells[0]) or [None])[0], str):
        return
    orders = {tuple(names) for cell in cells if (names := _names(cell))}
    if len(orders) > 1 and len(set(map(frozenset, orders))) == 1:
        finding = f"The rows list their classes in different orders, in {quote(name)}. Give "
        advice = ", so that each score is matched to its class."
        raise InvalidInputError(
            say(finding, Option("class_column", name), advice), "ambiguous_column"
        )


def _names(cell: object) -> list[str] | None:
    return list(map(str, items)) if (items := _list(cell)) else None


def _list(cell: object) -> list[object] | None:
    """Return a cell as a list, parsing the Python syntax that pandas writes, or None."""
    if isinstance(cell, str) and cell.startswith("[") and len(cell) < 100_000:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            cell = ast.literal_eval(cell)
    return cell if isinstance(cell, list) else None
