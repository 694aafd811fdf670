"""Tracking in the service. Once a day, it goes over all the daily sums again."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from calibrant import clock, limits
from calibrant.maps.export import Export
from calibrant.monitoring.corrections import Corrector
from calibrant.monitoring.label_delays import Delays
from calibrant.monitoring.stream import MOST_DAYS
from calibrant.monitoring.sums import N, Sums, Table
from calibrant.monitoring.tracked_day import Day, Share
from calibrant.monitoring.tracking import Tracker
from calibrant.schemas.models import AUTO_REFIT
from calibrant.server.monitor import ledger
from calibrant.server.monitor.drift import tracking_state
from calibrant.server.monitor.model_monitor import ModelMonitor
from calibrant.server.registry.idempotency import Caller
from calibrant.server.registry.versions import append
from calibrant.server.store import models
from calibrant.server.store import sums as stored
from calibrant.server.store.sums import Key, Scope, Span

_SEGMENT_DAYS = 50_000  # over all segments


@dataclass(frozen=True)
class Step:
    version: Export | None
    """The one to publish."""
    waiting_days: list[int]
    is_feed_broken: bool


def next_step(monitor: ModelMonitor, tag: str | None) -> Step:
    """Run one classifier's whole history through a tracker, and say what to publish."""
    history = _History(monitor, tag)
    corrector = history.corrector
    delay_days = monitor.settings.label_delay / clock.DAY
    tracker = Tracker(corrector.parts, delay_days, monitor.memory.confirmed_days)
    young = []
    last_fit = None
    for fit, day in history.days():
        if day.number >= history.first_young_day:
            young += [day] * (fit == history.fit)
            continue
        if last_fit not in (None, fit):
            tracker.start_again(retrained=history.is_retrain(fit))
        last_fit = fit
        tracker.add(day)
    if last_fit not in (None, history.fit):
        tracker.start_again(retrained=history.is_retrain(history.fit))
    active = monitor.in_force(tag)
    served = corrector.shifts_of(None if active.version == history.fit else active.correction)
    shifts = tracker.with_young(young).update(served)
    waiting = [day.number for day in tracker.waiting]
    return Step(shifts and corrector.version(shifts, monitor.now), waiting, tracker.is_feed_broken)


class _History:
    """The days that a classifier has served and, for the default one, those before it."""

    def __init__(self, monitor: ModelMonitor, tag: str | None) -> None:
        self._monitor = monitor
        self._tag = tag
        self._asked = monitor.connection, monitor.model.key
        self.fit = monitor.classifiers.fit_of(monitor.in_force(tag).version or 0)
        self.first_young_day = (monitor.now - monitor.settings.label_delay) // clock.DAY
        origin = monitor.export_of(self.fit)
        ever = range(stored.FIRST_PERIOD, self.first_young_day)
        names = stored.largest_segments(
            *self._asked, ever, monitor.scope(tag), limits.WATCHED_SEGMENTS
        )
        segments = Corrector.of(origin, names, monitor.state.segment_columns).segments
        late = monitor.state.unserved_columns
        unserved = late | set(origin.names_for(list(late)).values())
        served = {key: pair for key, pair in segments.items() if pair[0] not in unserved}
        self.corrector = Corrector(origin, served)

    def is_retrain(self, fit: int) -> bool:
        monitor = self._monitor
        return not models.get_version(monitor.connection, monitor.model, fit).comparison

    def days(self) -> Iterator[tuple[int, Day]]:
        """Yield each day with the fit that served it. Young days come last, if they can be read."""
        monitor = self._monitor
        corrector = self.corrector
        segments = list(corrector.segments)
        delays = ledger.delays_of(monitor)
        reads_young = delays and delays.reads_young_rows and monitor.settings.label_delay
        scope = Scope(0, None, monitor.memory.discarded_days)
        end = monitor.now // clock.DAY if reads_young else self.first_young_day
        ever = range(stored.FIRST_PERIOD, end)
        by_key = stored.read_by_key(*self._asked, [Span.DAY, Span.EXPIRED_DAY], ever, scope, [""])
        numbers = sorted({key.period for key in by_key})[-MOST_DAYS:]
        first = numbers[-(_SEGMENT_DAYS // max(len(segments), 1)) :][0] if numbers else end
        mature = range(first, self.first_young_day)
        by_segment = stored.read_by_key(*self._asked, [Span.SEGMENT_DAY], mature, scope, segments)
        corrections = models.corrections(monitor.connection, monitor.model)
        design_effect = monitor.review.of(self._tag).design_effect
        task = monitor.model.space.task
        keys = (key for key in by_key if key.period >= numbers[0] and self._is_ours(key))
        for number, group in groupby(keys, lambda key: key.period):
            fit, of_fit = self._main_fit(list(group), by_key)
            shares = [
                Share(
                    corrector.shifts_of(corrections.get(key.version)),
                    self._for_their_age(by_key[key], number, delays),
                    by_segment.get(key, Sums.total([])),
                )
                for key in of_fit
            ]
            guess = monitor.guess if number < self.first_young_day else None
            yield fit, Day.of(number, shares, task, guess, design_effect, corrector.columns)

    def _is_ours(self, key: Key) -> bool:
        """Whether these sums are this classifier's, or those of one that it replaced as default."""
        monitor = self._monitor
        if not monitor.classifiers.has_served(key.version):
            return False
        tag = monitor.classifiers.tag_of(key.version)
        is_default = (self._tag or "") == monitor.memory.default_tag
        was_default = key.episode < (monitor.memory.watch(tag).retired_by or 0)
        return tag == self._tag or (is_default and was_default)

    def _main_fit(self, keys: list[Key], by_key: dict[Key, Sums]) -> tuple[int, list[Key]]:
        """The fit that served most rows after the day's last activation, and its keys."""
        fit_of = self._monitor.classifiers.fit_of
        last = max(key.episode for key in keys)
        sizes = Counter[int]()
        for key in keys:
            rows = by_key[key].only(Table.ROWS).values[:, N].sum()
            sizes[fit_of(key.version)] += round(rows) * (key.episode == last)
        ((fit, _),) = sizes.most_common(1)
        return fit, [key for key in keys if fit_of(key.version) == fit]

    def _for_their_age(self, sums: Sums, day: int, delays: Delays | None) -> Sums:
        """Weight a day's young and censored rows for the time that they have had."""
        if delays is None:
            return sums
        sums = sums.regrouped(0 * sums.places + day)
        return delays.of_young(sums) if day >= self.first_young_day else delays.of_censored(sums)


def take_step(monitor: ModelMonitor, tag: str | None, step: Step) -> None:
    """Publish tracking's update, and raise or resolve its alert.

    An update ends no drift alarm: the detector goes on judging what is served.
    """
    watch = monitor.memory.watch(tag)
    watch.waiting_days = step.waiting_days
    watch.is_feed_broken = step.is_feed_broken
    if step.waiting_days:
        monitor.alerts.begin("tracking_waits", tracking_state(monitor, tag).detail, classifier=tag)
    elif not any(
        monitor.memory.watch(v.classifier).waiting_days for v in monitor.review.classifiers
    ):
        monitor.alerts.resolve("tracking_waits", "No day waits any more.")
    if step.version is None:
        return
    active = monitor.in_force(tag)
    append(
        monitor.connection,
        monitor.model,
        step.version,
        "track",
        Caller(actor=AUTO_REFIT),
        activate=True,
        default=active.version == monitor.model.active_version,
        lineage=monitor.classifiers.lineage_of(active),
        tracked_from=step.version.version,
    )
    monitor.state.activation = models.get(monitor.connection, monitor.model.model_id).activation
