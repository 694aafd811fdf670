"""An alarm, as a sentence."""

from calibrant.errors import quote
from calibrant.schemas.monitoring import Change
from calibrant.stats.psi import Shift

_WHAT = {"overconfident": "is overconfident", "underconfident": "is underconfident"}
_WHERE = {"bottom": " in the lowest tenth of scores", "top": " in the highest tenth of scores"}


def headline(change: Change) -> str:
    """Describe a drift alarm in a sentence: what changed, where and since when."""
    what = _WHAT.get(change.direction or "", change.direction)
    whose = "" if change.class_ is None else f" class {quote(change.class_)}"
    since = f"{change.changed_at:%Y-%m-%d %H:%M} UTC"
    where = _WHERE.get(change.region or "", "")
    where += "" if change.segment is None else f" for {quote(change.segment)}"
    who = (
        "the calibrator"
        if change.classifier is None
        else f"the calibrator of {quote(change.classifier)}"
    )
    return f"Since about {since} {who} {what}{whose}{where}"


def summarize_shift(shift: Shift) -> str:
    """Describe how the distribution of recent scores differs from that of the fit."""
    how = f"PSI {shift.psi:.2f}"
    if shift.tail:
        how = f"{shift.tail[1]:.1%} of them lie in what was its {shift.tail[0]}"
    return (
        f"The latest {shift.n:,} scores are spread differently from the fit's ({how}). "
        "Calibration may still hold: labels will tell."
    )
