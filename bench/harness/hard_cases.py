"""Workflows that strain the monitor and its refits, through the service's own code."""

import numpy as np
from scipy.special import expit, logit

import calibrant
from calibrant import clock
from calibrant.errors import ConflictError
from calibrant.maps.export import read_export
from calibrant.monitoring.refit import Plan, refit
from calibrant.monitoring.review import rows_for_the_next_refit
from calibrant.rows.container import Observed, Rows
from calibrant.schemas.options import FitRecipe
from harness.data import at_rate, binary
from harness.monitored import monitored
from harness.replays import evenly, looks
from harness.streams import RARE


def rare_repair(seed: int, rate: float) -> tuple[float, float]:
    """The positives that `auto_refit` needed, and predicted over observed afterwards.

    It is in memory, because a stream has up to 2,000,000 rows.
    """
    n = round(500 / rate)
    active = read_export(calibrant.fit(*at_rate(n, 1.5 * rate, seed)).export() | {"version": 1})
    scores, labels = at_rate(4 * n, rate, [seed, 1], over=1.5)
    live, next_try = Rows(active.space, scores, labels, timestamps=evenly(4 * n, n / 10)), 0
    for end, found in looks(active, live, n // 10):
        if found.alarm and found.rows >= next_try:
            next_try, since = (
                rows_for_the_next_refit(found.rows, found.alarm),
                live.timestamps.searchsorted(found.alarm.changed_at),
            )
            try:
                result = refit(
                    Observed.of(live, active.apply(live))[since:end], active, Plan(FitRecipe())
                )
            except ConflictError:
                continue
            if not result.held_back:
                return labels[:end].sum(), result.export.apply(live[:200_000]).mean() / rate
    return np.inf, 1.5


def retrain(seed: int, tagged: bool) -> tuple[bool, bool]:
    """Whether last month's late labels raise an alarm, and whether any refit is activated."""
    old, new = ("old", "new") if tagged else (None, None)
    before, after = {"shift": -1.0, "mean": -2.0}, {"scale": 1.5, "shift": 1.0, "mean": -2.0}
    with monitored(calibrant.fit(*binary(4_000, [seed, 0], **before), classifier=old)) as model:
        model.configure(auto_refit=True)
        scores, labels = binary(10_000, [seed, 1], **before)
        model.observe(ids=np.arange(10_000), scores=scores)
        model.add(calibrant.fit(*binary(4_000, [seed, 2], **after), classifier=new))
        for rows in np.split(np.arange(10_000), 2):
            model.observe(ids=rows, labels=labels[rows])
            fresh = binary(5_000, [seed, 3, rows[0]], **after)
            model.observe(scores=fresh[0], labels=fresh[1])
            model.serving()
        refitted = model.drift().version != 2
        # A refit ends the status, so the alerts say whether there was an alarm.
        return any(kind == "calibration_drift" for kind, _ in model.alerts()), refitted


def declined(seed: int, marked: bool) -> tuple[float, bool, bool]:
    """The least answer to a true risk of 0.6; whether a refit came; and `labels_censored`.

    The top 13% are declined from one of the first days on. On odd seeds, fraud has also grown.
    """
    rng, drift = np.random.default_rng(seed), 0.8 * (seed % 2)
    with monitored(calibrant.fit(*binary(20_000, [seed, 0], mean=RARE, shift=2))) as model:
        model.configure(label_delay_seconds=86_400, missing_label=0, auto_refit=True)
        answers, first_day = [], seed // 2 % 3
        for day, ids in enumerate(np.split(np.arange(24_000), 6)):
            risk = rng.normal(RARE, 1.5, len(ids))
            refused = (risk > RARE + 1.5 * 1.126) & (day >= first_day)
            fraud = (rng.random(len(ids)) < expit(risk + drift)) & ~refused
            times = np.full(len(ids), clock.now() - (20 - day) * clock.DAY, "M8[us]")
            marks = {"censored": refused} if marked else {}
            labels = np.where(fraud, 1, np.nan)
            model.observe(ids=ids, scores=expit(risk + 2), labels=labels, timestamps=times, **marks)
            answers.append(model.serving().apply([expit(logit(0.6) - drift + 2)])[0])
            if model.cache.peek("m", None).version == 1 and drift:
                answers.pop()  # the first fit cannot know of the drift
        kinds = {kind for kind, _ in model.alerts()}
        return min(answers, default=1), model.drift().version > 1, "labels_censored" in kinds
