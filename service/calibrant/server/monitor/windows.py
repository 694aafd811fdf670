"""Calibration over time, for people to look at. No alarm rests on it."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from calibrant import clock, limits
from calibrant.errors import ConflictError, InvalidInputError
from calibrant.maps.export import Export
from calibrant.numerics.arrays import Floats, Integers, run_starts
from calibrant.rows.container import Rows
from calibrant.rows.space import YES_OR_NO
from calibrant.schemas.monitoring import DriftOptions, Expected, Window, WindowSize
from calibrant.schemas.options import ReportRecipe
from calibrant.server.monitor.expected import implied
from calibrant.server.monitor.model_monitor import ModelMonitor
from calibrant.server.store.observations import Stage
from calibrant.stats.metrics.binning import default_bins
from calibrant.stats.metrics.measurement import Measurement

DEFAULT_ROWS = 50_000
_UNITS = {"hour": "h", "day": "D", "week": "W", "month": "M"}
_MONDAY = 3 * clock.DAY  # numpy's weeks begin on a Thursday
_USEFUL_ROWS = 200
_USEFUL_COUNT = 60


class Windows(NamedTuple):
    measured: list[Window]
    expected: list[Expected]
    truncated: bool


class Lens(NamedTuple):
    """How the dashboard looks at the past."""

    as_served: bool = False
    """Each row with the version of its day, and as many rows as may be read."""
    only_class: int | None = None


PLAIN = Lens()


def read(monitor: ModelMonitor, options: DriftOptions, lens: Lens = PLAIN) -> Windows:
    """Each row gets its own classifier's map or, in a shadow run, that of the version asked for."""
    since, until = (
        None if moment is None else clock.from_datetime(moment)
        for moment in (options.since, options.until)
    )
    if since is not None and until is not None and since > until:
        raise InvalidInputError("since is after until, but it must come before it.")
    shadow = monitor.export_of(options.version) if options.version else None
    if monitor.export is None:
        return Windows([], [], False)
    limit = monitor.most_rows
    if since is None and not lens.as_served:
        limit = min(limit, DEFAULT_ROWS)

    def newest(stages: list[Stage], *, mature: bool) -> tuple[Rows, bool]:
        where: dict[str, Any] = {"since": since, "until": until, "newest": True, "mature": mature}
        rows = monitor.read(stages, limit=limit + 1, segment=options.segment, **where)
        kept = rows[-limit:] if rows.counts is None else rows
        if options.segment and "=" in options.segment and not len(rows):  # no index holds these
            rows = monitor.read(stages, limit=limit + 1, **where)
            kept = rows[rows.segments.having(options.segment) if rows.segments else slice(0)]
        return _shadowed(monitor, kept, shadow) if shadow else kept, len(rows) > limit

    labeled, truncated = newest(monitor.readable_stages, mature=True)
    every, state = labeled, monitor.state
    if state.pending or state.censored or monitor.settings.label_delay_seconds:
        every = newest([stage for stage in Stage if stage != Stage.UNMATCHED], mature=False)[0]
    labeled, every = labeled.with_outcomes(monitor.guess), every[every.sizes > 0]
    if not (sized_by := labeled or every):
        return Windows([], [], False)
    size, space = (
        options.window or _useful_size(sized_by.timestamps, sized_by.n),
        monitor.model.space,
    )

    def periods(
        rows: Rows, *, measuring: bool = False
    ) -> list[tuple[Rows, Floats, dict[str, Any]]]:
        if not len(rows):
            return []
        p = shadow.apply(rows) if shadow else _answers(monitor, rows, lens.as_served)
        if (k := lens.only_class) is not None:
            labels = rows.task.labels_of(rows.labels, k)
            known = (labels >= 0) | (not measuring)
            rows, p = replace(rows, space=YES_OR_NO, labels=labels)[known], p[known, k]
        return _split(rows, p, size) if len(rows) else []

    if lens.only_class is not None:
        space = YES_OR_NO
    measured = periods(labeled, measuring=True)
    return Windows(
        [_measured(rows.as_cells(p), period) for rows, p, period in measured[-limits.WINDOWS :]],
        [
            Expected(**period, **implied(p, rows.sizes.astype(np.float64), space.task))
            for rows, p, period in periods(every)[-limits.WINDOWS :]
        ],
        truncated or len(measured) > limits.WINDOWS,
    )


def _shadowed(monitor: ModelMonitor, rows: Rows, shadow: Export) -> Rows:
    """The rows of that version's classifier.

    Without tags, the caller vouches for the active one.
    """
    active = monitor.export and monitor.export.classifier
    own = monitor.classifiers.lineages(np.array([shadow.version])).tolist()
    own += [monitor.lineage] * (not active and not shadow.classifier)
    kept = rows[np.isin(monitor.classifiers.lineages(rows.versions), own)]
    if len(rows) and not len(kept) and shadow.classifier != active:
        raise ConflictError(
            f"Version {shadow.version} is for another classifier than these rows, so it cannot "
            "score them.",
            "classifier_mismatch",
        )
    return kept


def _answers(monitor: ModelMonitor, rows: Rows, as_served: bool) -> Floats:
    probabilities = np.empty(rows.scores.shape)
    classifiers = monitor.classifiers
    keys = classifiers.known(rows.versions) if as_served else classifiers.lineages(rows.versions)
    for key in np.unique(keys).tolist():
        export = monitor.export_of(key if as_served else classifiers.in_force(key))
        probabilities[keys == key] = export.apply(rows[keys == key])
    return probabilities


def _split(
    rows: Rows, probabilities: Floats, size: WindowSize
) -> list[tuple[Rows, Floats, dict[str, Any]]]:
    """The newest windows, and one more where there are more than an answer may hold."""
    starts, ends = _bounds(rows.timestamps, size)
    firsts = run_starts(starts)[-limits.WINDOWS - 1 :]
    return [
        (
            rows[part],
            probabilities[part],
            {
                "start": clock.to_datetime(starts[part.start]),
                "end": clock.to_datetime(ends[part.start]),
                "n": rows[part].n,
            },
        )
        for part in map(slice, firsts, np.append(firsts[1:], len(rows)))
    ]


def _measured(sample: Rows, period: dict[str, Any]) -> Window:
    measurement = Measurement(sample)
    noise = default_bins(measurement.outcomes).noise_floor()
    return Window(**dict(measurement.summary(ReportRecipe())), **period, ece_noise_floor=noise)


def _bounds(times: Integers, size: WindowSize) -> tuple[Integers, Integers]:
    lead = _MONDAY if size == "week" else 0
    periods = (times + lead).astype("M8[us]").astype(f"M8[{_UNITS[size]}]")
    start, end = (p.astype("M8[us]").astype(np.int64) - lead for p in (periods, periods + 1))
    return start, end


def _useful_size(times: Integers, n: int) -> WindowSize:
    """The finest size whose windows are few enough to read and full enough to mean something."""
    sizes: tuple[WindowSize, ...] = ("hour", "day", "week")
    for size in sizes:
        count = len(run_starts(_bounds(times, size)[0]))
        if count <= min(max(n // _USEFUL_ROWS, 8), _USEFUL_COUNT):
            return size
    return "month"
