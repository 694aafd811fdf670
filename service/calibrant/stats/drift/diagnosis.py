"""An alarm, in the words of the interface."""

from calibrant import clock
from calibrant.errors import quote
from calibrant.maps.reference import BOTTOM, DECILE_VIEWS, TILT, TOP
from calibrant.rows import Space
from calibrant.rows.tasks import Multiclass
from calibrant.schemas.monitoring import Change, Direction, Region
from calibrant.stats.drift.bets import Alarm
from calibrant.text.rates import percents

_REGIONS: dict[int, Region] = {BOTTOM: "bottom", TOP: "top"}
_WHERE = {"bottom": " in the lowest tenth of scores", "top": " in the highest tenth of scores"}


def describe(alarm: Alarm, space: Space) -> Change:
    one_class = alarm.view >= DECILE_VIEWS
    direction: Direction
    if alarm.view == TILT or (isinstance(space.task, Multiclass) and not one_class):
        direction = "underconfident" if alarm.too_low else "overconfident"
    else:
        direction = "underpredicts" if alarm.too_low else "overpredicts"
    return Change(
        changed_at=clock.to_datetime(alarm.changed_at),
        direction=direction,
        region=_REGIONS.get(alarm.view, "all"),
        segment=alarm.segment,
        alarm_at=None if alarm.at is None else clock.to_datetime(alarm.at),
        class_=space.classes[alarm.view - DECILE_VIEWS] if one_class else None,
        n=alarm.n,
        mean_predicted=alarm.mean_predicted,
        observed_rate=alarm.observed_rate,
    )


def headline(change: Change) -> str:
    """What changed, where and since when."""
    what = f"is {change.direction}" if "confident" in str(change.direction) else change.direction
    whose = "" if change.class_ is None else f" class {quote(change.class_)}"
    since, where = f"{change.changed_at:%Y-%m-%d %H:%M} UTC", _WHERE.get(change.region or "", "")
    where += "" if change.segment is None else f" for {quote(change.segment)}"
    return f"Since about {since} the calibrator {what}{whose}{where}"


def summarize(change: Change, alarm: Alarm) -> str:
    size = "it predicted {} and {} came true".format(
        *percents(alarm.mean_predicted, alarm.observed_rate)
    )
    if alarm.view == TILT:
        fault = "mild" if alarm.too_low else "extreme"
        size = f"its probabilities were about {abs(alarm.gap):.2f} logits too {fault} at both ends"
    return f"{headline(change)}: over {change.n:,} rows {size}."
