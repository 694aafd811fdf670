"""The activation check and the pause after a rollback hold, in any order of events."""

import random
from contextlib import suppress

import numpy as np
import pytest
from scipy.special import expit

import calibrant
from calibrant import clock
from calibrant.errors import ConflictError
from calibrant.schemas.options import Promotion
from calibrant.server.registry.idempotency import Caller
from harness.data import binary

SCORES, LABELS = binary(6_000)
GOOD = [calibrant.fit(*binary(6_000, seed), method="platt") for seed in range(3)]
BAD = [
    calibrant.fit(SCORES, LABELS * (np.arange(6_000) % 20 == 0), method="platt"),  # a failed join
    calibrant.fit(SCORES, SCORES + np.random.default_rng(0).normal(0, 0.02, 6_000) > 0.45),
    calibrant.fit(SCORES[:60], LABELS[:60], method="platt"),
    calibrant.fit(1 - SCORES, LABELS, method="platt"),
]
PAUSE = 14 * clock.DAY


def begin(watched, name="t"):
    watched.now -= watched.now % clock.DAY
    watched.start(name, GOOD[0])
    watched.configure(auto_refit=True)


def pass_days(watched, days, shift=0.0, cap=np.inf):
    """A cap on the true logit changes the map's shape, which takes a full refit."""
    for _ in range(days):
        rng = np.random.default_rng(watched.now // clock.DAY)
        logits = rng.normal(-0.55, 1.5, 1_500)
        labels = rng.binomial(1, expit(np.minimum(logits, cap) + shift))
        watched.observe(scores=expit(logits), labels=labels)
        watched.wait(1)
        watched.monitors.tick()
        watched.serving()


def tracked(watched):
    begin(watched)
    pass_days(watched, 3)
    pass_days(watched, 8, 0.5)
    assert watched.history()[0].kind == "track"


class Team:
    """It remembers what was served, and what the pause should be."""

    def __init__(self, watched, rng):
        self.watched, self.rng = watched, rng
        tracked(watched)
        self.served = [
            next(e.version for e in watched.history() if e.kind == "fit"),
            watched.drift().version,
        ]
        self.automatic, self.paused_until, self.seen = {self.served[-1]}, 0, set()

    def fit(self):
        if (version := self.watched.add(self.rng.choice(GOOD), activate=None)).active:
            self.served.append(version.version)

    def bad_fit(self):
        assert not self.watched.add(self.rng.choice(BAD), activate=None).active
        self.seen.add("a bad fit after an update" * (self.served[-1] in self.automatic))

    def refit(self):
        with suppress(ConflictError):
            version = self.watched.refit()
            self.served += [version.version] * version.active

    def days_pass(self):
        for _ in range(self.rng.randint(1, 5)):
            pass_days(self.watched, 1, 0.5)
            self.seen.add("a paused day" * (self.watched.now < self.paused_until))
            if (active := self.watched.drift().version) != self.served[-1]:
                assert self.watched.now >= self.paused_until
                self.served.append(active)
                self.automatic.add(active)

    def roll_back(self):
        self.activate(self.rng.choice(self.served[-3:]))

    def dismiss(self):
        self.activate(self.served[-1])

    def activate(self, version):
        since = self.served[len(self.served) - self.served[::-1].index(version) :]
        if any(later > version for later in self.automatic.intersection(since)):
            self.paused_until = self.watched.now + PAUSE
        self.watched.activate(version)
        self.served.append(version)
        self.automatic -= set(since)


def test_no_bad_fit_goes_live_and_nothing_automatic_follows_a_rollback(watched):
    seen = set()
    for seed in range(3):
        team = Team(watched, rng := random.Random(seed))
        actions = [team.fit, team.refit, team.dismiss]
        actions += 2 * [team.bad_fit, team.days_pass, team.roll_back]
        for action in rng.choices(actions, k=20):
            action()
            if team.paused_until > watched.now:
                assert watched.drift().paused_until >= clock.to_datetime(team.paused_until)
        seen |= team.seen
        watched.registry.delete("t", Caller())
    assert seen >= {"a bad fit after an update", "a paused day"}


def test_a_tracked_version_is_judged_as_its_fit_is(watched):
    tracked(watched)
    exported = watched.serving()
    reasons = ["rate_changed", "training_rows", "too_few_rows", "useless_scores"]
    assert [watched.add(fit, activate=None).held_back.reason for fit in BAD] == reasons
    watched.start("elsewhere", GOOD[1])
    assert watched.add(exported, activate=None).active
    assert [watched.add(fit, activate=None).held_back.reason for fit in BAD] == reasons


def test_a_pause_outlasts_other_activations_and_can_be_ended(watched):
    tracked(watched)
    watched.activate(1)
    until = clock.to_datetime(watched.now + PAUSE)
    pass_days(watched, 1, 0.5)
    watched.activate(1)  # a dismissed alarm
    retrained = watched.add(GOOD[1]).version
    pass_days(watched, 7, 0.5)
    assert (watched.drift().version, watched.drift().paused_until) == (retrained, until)
    watched.configure(resume=True)
    pass_days(watched, 1, 0.5)
    assert (watched.drift().version > retrained, watched.drift().paused_until) == (True, None)


def test_rolling_back_an_automatic_refit_pauses_too(watched):
    watched.now -= watched.now % clock.DAY
    watched.start("t", calibrant.fit(*binary(5_000), method="isotonic"))
    watched.configure(auto_refit=True)
    pass_days(watched, 2)
    for _ in range(30):
        pass_days(watched, 1, cap=0)
        if watched.history()[1].kind == "refit":
            break
    watched.activate(before := watched.history()[1].previous_version)
    pass_days(watched, 13, cap=0)
    assert (watched.history()[2].kind, watched.drift().version) == ("refit", before)


def test_rolling_back_ones_own_fit_pauses_nothing(watched):
    tracked(watched)
    before = watched.drift().version
    watched.add(GOOD[1])
    watched.activate(before)
    assert watched.drift().paused_until is None


def test_a_winning_refit_that_is_kept_inactive_says_why_it_is_in_doubt(watched):
    scores, labels = binary(4_000, 1)
    is_late = (labels == 1) & (np.arange(4_000) % 3 > 0)
    watched.observe(scores=scores, labels=np.where(is_late, np.nan, labels), ids=np.arange(4_000))
    kept = watched.refit(activate=False)
    assert (kept.comparison.verdict, kept.held_back.reason) == ("helps", "doubtful_rows")


def test_a_form_is_stale_after_a_promotion_that_was_rolled_back(watched):
    watched.add(GOOD[1], activate=False)
    tab = Caller(saw_activation=watched.cache.fetch_model("m").activation)
    watched.activate(2)
    watched.activate(1)
    with pytest.raises(ConflictError, match="after this page was opened"):
        watched.registry.activate("m", Promotion(version=2), tab)
