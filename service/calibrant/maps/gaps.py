"""What rows lack of the columns that a version was fitted with."""

import warnings
from typing import NamedTuple

from calibrant.errors import CalibrantWarning, listed, quote
from calibrant.schemas.base import Notice


class Gaps(NamedTuple):
    missing_segments: list[str]
    unseen_segments: dict[str, int]
    """By column, how many rows have a value that the fit never saw."""
    missing_features: list[str]

    def notices(self) -> list[Notice]:
        """Describe the missing columns and the unseen segment values as warnings."""
        notices = []
        for kind, missing in (
            ("segment", self.missing_segments),
            ("feature", self.missing_features),
        ):
            if missing:
                names = listed(map(quote, missing))
                detail = f"The {kind} columns {names} were not given, so they had no effect."
                notices.append(Notice(code=f"missing_{kind}s", detail=detail))
        if self.unseen_segments:
            where = listed(f"{n:,} in {quote(name)}" for name, n in self.unseen_segments.items())
            detail = "Some rows have a segment that the version has not seen, and get no effect"
            notices.append(Notice(code="unseen_segments", detail=f"{detail}: {where}."))
        return notices

    def warn(self, warned: set[tuple[object, ...]], about: object = None) -> None:
        """Emit a warning for each cause that is not yet in ``warned``, and add it there."""
        causes = [(about, kind, name) for kind, names in enumerate(self) for name in names]
        if not warned.issuperset(causes):
            warned.update(causes)
            for notice in self.notices():
                warnings.warn(notice.detail, CalibrantWarning, stacklevel=3)


NO_GAPS = Gaps([], {}, [])
