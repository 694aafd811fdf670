"""Reviewing the newest stored rows. No alarm rests on it, so it may look as often as it likes."""

from calibrant.library.review import review
from calibrant.maps.reference import ALL
from calibrant.rows.timeline import newest
from calibrant.server.monitor.model_monitor import ModelMonitor
from calibrant.server.monitor.state import Review

_LEAST_ROWS, _MOST_ROWS = 5_000, 50_000
_INFORMATION = 1_000  # Σ p (1 - p), so the rarer the events, the more rows are read


def review_newest(monitor: ModelMonitor) -> Review:
    detector, active = monitor.state.episode.detector, monitor.export
    if detector is None or active is None:
        return Review(at=monitor.now)
    reference = active.drift_reference
    wanted = _INFORMATION * reference.sizes[ALL] / reference.information[ALL]
    limit = int(min(max(wanted, _LEAST_ROWS), _MOST_ROWS, monitor.most_rows // 10))
    rows, guess = monitor.own(monitor.read_newest(limit)), monitor.guess
    # Older rows belong to the time before the activation, which a refit may have left behind.
    taken = newest(rows[rows.has_outcome(guess)], detector.rows)
    if len(taken):
        later = (rows.timestamps == taken.timestamps[0]) & (rows.turns >= taken.turns[0])
        rows = rows[later | (rows.timestamps > taken.timestamps[0])]
    recent, warnings = review(rows, active, guess, monitor.settings.tolerance)
    return Review(at=monitor.now, recent=recent, warnings=warnings)
