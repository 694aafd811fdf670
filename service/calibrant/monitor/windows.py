"""Calibration over time, for people to look at. No alarm rests on it."""

from functools import partial

import numpy as np

from calibrant import clock, limits
from calibrant.drift.stream import Stream
from calibrant.errors import InvalidInputError
from calibrant.metrics.binning import Bins
from calibrant.metrics.measurement import Measurement
from calibrant.monitor.model_monitor import ModelMonitor
from calibrant.numerics.arrays import Floats, Integers, run_starts
from calibrant.schemas.monitoring import DriftOptions, Window, WindowSize
from calibrant.schemas.options import ReportRecipe
from calibrant.validation import Space

DEFAULT_ROWS = 50_000
_UNITS = {"hour": "h", "day": "D", "week": "W", "month": "M"}
_MONDAY = 3 * clock.DAY  # numpy's weeks begin on a Thursday
_USEFUL_ROWS = 200
_USEFUL_COUNT = 60


def read(monitor: ModelMonitor, options: DriftOptions) -> tuple[list[Window], bool]:
    """The windows, and whether older rows were left out. Each row gets its own classifier's map."""
    since, until = (
        None if moment is None else clock.from_datetime(moment)
        for moment in (options.since, options.until)
    )
    if since is not None and until is not None and since > until:
        raise InvalidInputError("since is after until, but it must come before it.")
    if monitor.export is None:
        return [], False
    limit = monitor.most_rows if since is not None else min(monitor.most_rows, DEFAULT_ROWS)
    read = partial(
        monitor.read_mature,
        monitor.readable_stages,
        limit=limit + 1,
        since=since,
        until=until,
        newest=True,
    )
    rows = read(segment=options.segment)
    kept = rows[-limit:] if rows.counts is None else rows
    if options.segment and "=" in options.segment and not len(rows):  # no index holds named columns
        rows = read()
        kept = rows[rows.segments.having(options.segment) if rows.segments else slice(0)]
    kept = kept.with_outcomes(monitor.guess)
    if not len(kept):
        return [], False
    probabilities = np.empty(kept.scores.shape)
    lineages = monitor.classifiers.lineages(kept.versions)
    for lineage in np.unique(lineages).tolist():
        export = monitor.export_of(monitor.classifiers.in_force(lineage))
        probabilities[lineages == lineage] = export.apply(kept[lineages == lineage])
    found, too_many = _split(kept, probabilities, monitor.model.space, options.window)
    return found, too_many or len(rows) > limit


def _split(
    rows: Stream, probabilities: Floats, space: Space, size: WindowSize | None
) -> tuple[list[Window], bool]:
    """Windows over rows in time order, and whether there were more than an answer may hold."""
    times = rows.times
    starts, ends = _bounds(times, size or _useful_size(times, rows.n))
    firsts = run_starts(starts)
    spans = list(zip(firsts, np.append(firsts[1:], len(times)), strict=True))
    windows = []
    for first, end in spans[-limits.WINDOWS :]:
        measurement = Measurement(rows[first:end].sample(space, probabilities[first:end]))
        windows.append(
            Window(
                **dict(measurement.summary(ReportRecipe())),
                start=clock.to_datetime(starts[first]),
                end=clock.to_datetime(ends[first]),
                n=rows[first:end].n,
                ece_noise_floor=Bins(measurement.outcomes, 10, "uniform").noise_floor(),
            )
        )
    return windows, len(spans) > limits.WINDOWS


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
