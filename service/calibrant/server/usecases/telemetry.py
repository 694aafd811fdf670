"""Prometheus metrics. Counters add up over workers; a model's gauges come from the database."""

import os
import uuid
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import product
from pathlib import Path
from typing import get_args

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    Metric,
    disable_created_metrics,
    generate_latest,
    values,
)
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from calibrant.schemas.monitoring import CalibrationStatus, Health
from calibrant.server.allowed import AllowedModels


class _Files:
    """The files in which workers share their counters. A temp-file cleaner may remove them."""

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)
        self._name = uuid.uuid4().hex
        self._folder.mkdir(mode=0o700, exist_ok=True)
        values.ValueClass = values.MultiProcessValue(lambda: self._name)  # type: ignore[no-untyped-call]

    def keep(self) -> None:
        """Touch the counter files so that no cleaner removes them, or recreate them if gone."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            for kind in ("counter", "histogram"):  # mapped writes leave a file looking unused
                os.utime(self._folder / f"{kind}_{self._name}.db")
        except FileNotFoundError:
            self._name = uuid.uuid4().hex  # under a new name, the client opens new files
            _open_files()


_FOLDER = os.environ.get("PROMETHEUS_MULTIPROC_DIR")
_FILES = _Files(_FOLDER) if _FOLDER else None
disable_created_metrics()  # type: ignore[no-untyped-call]
_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"})
_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 60)
_REGISTRY = CollectorRegistry()
_REQUESTS = Counter(
    "calibrant_requests", "Requests answered.", ["method", "route", "status"], registry=_REGISTRY
)
_LATENCY = Histogram(
    "calibrant_request_duration_seconds",
    "Time to answer.",
    ["route"],
    buckets=_BUCKETS,
    registry=_REGISTRY,
)
_ROWS = Counter("calibrant_rows", "Rows in successful requests.", ["operation"], registry=_REGISTRY)
_MISSING = Counter(
    "calibrant_missing_segment_rows",
    "Rows calibrated without a segment column that their version has.",
    ["model_id", "column"],
    registry=_REGISTRY,
)

_UNSEEN = Counter(
    "calibrant_unseen_segment_rows",
    "Rows calibrated with a segment value that their version has not seen.",
    ["model_id", "column"],
    registry=_REGISTRY,
)
Healths = Iterable[tuple[str, int | None, Health]]


def count_request(method: str, route: str, status: int, seconds: float) -> None:
    requests, latency = _series(method if method in _METHODS else "other", route, status)
    requests.inc()
    latency.observe(seconds)


def expect_failures(routes: Iterable[str]) -> None:
    """Start each route's counters of 500 and 503 at 0, or `rate` would miss their first step."""
    for route, status in product(routes, (500, 503)):
        _series("POST", route, status)[0].inc(0)


@cache  # looking up labels costs more than counting
def _series(method: str, route: str, status: int) -> tuple[Counter, Histogram]:
    """Return the request counter and the latency histogram for these labels."""
    return _REQUESTS.labels(method, route, status), _LATENCY.labels(route)


@cache
def rows(operation: str) -> Counter:
    """Return the counter of the rows that this operation has handled."""
    return _ROWS.labels(operation)


def count_missing(model_id: str, column: str, n: int) -> None:
    """Count rows that were calibrated without a column that their version uses."""
    _MISSING.labels(model_id, column).inc(n)


def count_unseen(model_id: str, column: str, n: int) -> None:
    """Count rows that were calibrated with a segment value that their version has not seen."""
    _UNSEEN.labels(model_id, column).inc(n)


def _open_files() -> None:
    """Open the counter files ahead of time, so that no request has to."""
    _series("GET", "/healthz", 200)[0].inc(0)


def keep_files() -> None:
    """Keep the workers' shared counter files from being cleaned up, if there are any."""
    if _FILES:
        _FILES.keep()


def render(
    healths: Healths | None, undelivered: int | None, up: bool, allowed: AllowedModels
) -> bytes:
    """Render the Prometheus metrics, leaving out the models that the key may not see.

    ``healths`` is None while the database is unreachable.
    """
    registry = CollectorRegistry()
    if _FILES:
        _FILES.keep()
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    else:
        registry.register(_REGISTRY)
    registry.register(_Stored(healths, undelivered, up))
    return generate_latest(_Within(registry, allowed))


class _Within(Collector):
    """A collector that leaves out the samples of models that the key may not see."""

    def __init__(self, every: Collector, allowed: AllowedModels) -> None:
        self._every = every
        self._reach = allowed

    def collect(self) -> Iterator[Metric]:
        for metric in self._every.collect():
            metric.samples = [
                sample
                for sample in metric.samples
                if "model_id" not in sample.labels or self._reach.covers(sample.labels["model_id"])
            ]
            yield metric


class _Stored(Collector):
    """The gauges that come from the database.

    They are read at each scrape, because the multiprocess mode could never drop a deleted model.
    """

    def __init__(self, healths: Healths | None, undelivered: int | None, up: bool) -> None:
        self._healths = healths
        self._undelivered = undelivered
        self._up = up

    def collect(self) -> Iterator[Metric]:
        up = self._up and self._healths is not None
        yield GaugeMetricFamily("calibrant_database_up", "1 if the database takes writes.", int(up))
        if self._undelivered is not None:
            yield GaugeMetricFamily(
                "calibrant_webhooks_pending", "Undelivered alerts.", self._undelivered
            )

        status = GaugeMetricFamily(
            "calibrant_drift_status",
            "1 for the calibration status that holds.",
            labels=["model_id", "status"],
        )
        gauges = [
            GaugeMetricFamily(f"calibrant_{name}", meaning, labels=["model_id"])
            for name, meaning in (
                ("active_version", "The version that is served."),
                ("drift_evidence", "From 0 to 1; the alarm is at 1."),
                ("recent_ece", "ECE on the newest labeled rows."),
                ("recent_miscalibrated", "1 while the newest labeled rows are miscalibrated."),
                ("score_psi", "How far recent scores have moved from the fit's."),
                ("score_shifted", "1 while the scores' status is shifted."),
                ("version_held_back", "1 from a hold until any version is activated."),
            )
        ]
        for model_id, version, health in self._healths or ():
            for name in get_args(CalibrationStatus):
                status.add_metric([model_id, name], int(name == health.calibration))
            shifted = health.scores == "shifted"
            off = health.recent.status and health.recent.status == "miscalibrated"
            figures = version, health.evidence, health.recent.ece, off, health.psi, shifted
            for gauge, value in zip(gauges, (*figures, health.held_back), strict=True):
                if value is not None:
                    gauge.add_metric([model_id], float(value))
        yield from [status, *gauges]


_open_files()
