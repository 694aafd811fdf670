"""An alarm, as the codes and figures of the interface."""

from calibrant import clock
from calibrant.maps.reference import BOTTOM, DECILE_VIEWS, TILT, TOP
from calibrant.rows.space import Space
from calibrant.rows.tasks import Multiclass
from calibrant.schemas.monitoring import Change, Direction, Region
from calibrant.stats.drift.assessment import Alarm

_REGIONS: dict[int, Region] = {BOTTOM: "bottom", TOP: "top"}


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
        alarm_at=clock.to_datetime(alarm.at),
        class_=space.classes[alarm.view - DECILE_VIEWS] if one_class else None,
        n=alarm.n,
        mean_predicted=alarm.mean_predicted,
        observed_rate=alarm.observed_rate,
    )
