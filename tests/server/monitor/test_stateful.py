"""Whatever happens to posts on their way, the stored rows equal those of a plain model."""

import itertools
from collections import Counter
from dataclasses import dataclass

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from sqlalchemy import select

from calibrant import clock, limits
from calibrant.errors import ConflictError
from calibrant.rows import parts
from calibrant.rows.checking import read_observations
from calibrant.schemas.records import RecordOptions
from calibrant.server.monitor.observations.arrivals import Arrival
from calibrant.server.monitor.observations.posts import Posting
from calibrant.server.registry.idempotency import Caller
from calibrant.server.store import records
from calibrant.server.store.tables import post_parts
from tests.support import on_both_databases

IDS = "abcdef"
SCORE = {name: (k + 1) / 10 for k, name in enumerate(IDS)}
LABEL = st.integers(0, 1)
NAMED = st.dictionaries(st.sampled_from(IDS), LABEL, min_size=1)
ANONYMOUS = st.lists(LABEL, min_size=1, max_size=6)


@dataclass
class Post:
    rows: dict
    model_key: int
    at: int
    caller: Caller


class Service(RuleBasedStateMachine):
    """Posts of more than three rows count as large, and are stored in parts of two."""

    def __init__(self, watched, name):
        super().__init__()
        self.watched, self.name, self.keys = watched, name, itertools.count()
        self.queued, self.answered = [], []
        self.create()

    def create(self):
        self.watched.start(self.name)
        self.model_key = self.watched.cache.fetch_model(self.name).key
        self.labels, self.scored, self.anonymous, self.answered = {}, set(), Counter(), []

    def post_of(self, rows, with_scores=True, keyed=True):
        if isinstance(rows, dict):
            scores = [SCORE[name] for name in rows] if with_scores else None
            rows = {"ids": list(rows), "labels": list(rows.values()), "scores": scores}
        else:
            rows = {"scores": [0.9] * len(rows), "labels": rows}
        key = f"{self.name}-{next(self.keys)}" if keyed else None
        return Post(rows, self.model_key, clock.exact(), Caller(None, key, "", self.name))

    def prepared(self, post):
        rows = parts.in_parts(read_observations(post.rows, self.watched.space))
        large = isinstance(rows, parts.Parts)
        arrival = Arrival(rows.head if large else rows, post.model_key, post.at, post.caller)
        return Posting(self.name, arrival, rows) if large else arrival

    def send(self, post):
        if isinstance(prepared := self.prepared(post), Posting):
            return next(filter(None, map(self.watched.posts.advance, itertools.repeat(prepared))))
        (answer,) = self.watched.monitors.observe(self.name, [prepared])
        if isinstance(answer, Exception):
            raise answer
        return answer

    def expect(self, post):
        if "ids" not in post.rows:
            self.anonymous.update(post.rows["labels"])
            return
        for name, label in zip(post.rows["ids"], post.rows["labels"], strict=True):
            self.labels[name] = max(self.labels.get(name, (0, 0)), (post.at, label))
        self.scored |= set(post.rows["ids"] if post.rows["scores"] else ())

    @rule(rows=NAMED | ANONYMOUS, with_scores=st.booleans())
    def arrive(self, rows, with_scores):
        self.queued.append(self.post_of(rows, with_scores))

    @rule(choice=st.integers(0, 9))
    def store_any_that_waits(self, choice):
        if not self.queued:
            return
        post = self.queued.pop(choice % len(self.queued))
        if post.model_key != self.model_key:
            with pytest.raises(ConflictError):
                self.send(post)
            return
        self.answered.append((post, self.send(post)))
        self.expect(post)

    @rule(choice=st.integers(0, 9))
    def retry(self, choice):
        if self.answered:
            post, answer = self.answered[choice % len(self.answered)]
            assert self.send(post) == answer

    @rule(rows=NAMED | ANONYMOUS, steps=st.integers(1, 4), recovers=st.booleans())
    def cut_off_and_send_again(self, rows, steps, recovers):
        post = self.post_of(rows, keyed=False)
        if isinstance(posting := self.prepared(post), Posting):
            posting.caller_left = True
            for _ in range(steps):
                self.watched.posts.advance(posting)
            self.watched.wait(0.001)
            while recovers and self.watched.posts.finish_abandoned():
                pass
        self.send(post)
        self.expect(post)

    @rule(rows=NAMED | ANONYMOUS, steps=st.integers(1, 7), erased=st.sampled_from([*IDS, "all"]))
    def kill_erase_and_send_again(self, rows, steps, erased):
        post = self.post_of(rows, keyed=False)
        if not isinstance(posting := self.prepared(post), Posting):
            return
        posting.caller_left = True
        for _ in range(steps):
            self.watched.posts.advance(posting)
        self.watched.wait(0.001)
        if posting.accepted:
            self.expect(post)
        if erased == "all":
            self.watched.erase(until="2100-01-01")
            self.labels, self.scored, self.anonymous = {}, set(), Counter()
        else:
            self.erase([erased])
        with self.watched.database.read() as connection:
            staged = "".join(connection.scalars(select(post_parts.c.text)))
        assert not staged if erased == "all" else f'"{erased}"' not in staged
        self.the_stored_rows_are_the_expected_ones()
        post.at = clock.exact()
        self.send(post)
        if erased == "all" or "ids" in post.rows or not posting.accepted:
            self.expect(post)

    @rule(ids=st.lists(st.sampled_from(IDS), min_size=1, max_size=2))
    def erase(self, ids):
        self.watched.erase(ids=ids)
        self.labels = {name: known for name, known in self.labels.items() if name not in ids}
        self.scored -= set(ids)

    @rule()
    def delete_and_create(self):
        self.watched.registry.delete(self.name, Caller())
        self.create()

    @invariant()
    def the_stored_rows_are_the_expected_ones(self):
        stored = self.watched.read(records.page, RecordOptions(limit=1_000)).observations
        assert Counter(row.label for row in stored if row.id is None) == self.anonymous
        assert sorted((row.id, row.score, row.label) for row in stored if row.id) == [
            (name, SCORE[name] if name in self.scored else None, label)
            for name, (_, label) in sorted(self.labels.items())
        ]

    def teardown(self):
        assert self.watched.drift().labeled == len(self.scored) + self.anonymous.total()


@on_both_databases
def test_the_stored_rows_equal_a_plain_models(watched, monkeypatch):
    monkeypatch.setattr(limits, "ATOMIC_ROWS", 3)
    monkeypatch.setattr(parts, "_PART_ROWS", 2)
    monkeypatch.setattr("calibrant.server.monitor.observations.posts._STAGED_BYTES", 1)
    names = (f"m{n}" for n in itertools.count())
    run_state_machine_as_test(
        lambda: Service(watched, next(names)),
        settings=settings(max_examples=10, stateful_step_count=40, phases=[Phase.generate]),
    )


def test_a_repeated_post_stores_just_the_rows_that_were_erased_by_age(watched, monkeypatch):
    monkeypatch.setattr(limits, "ATOMIC_ROWS", 3)
    service = Service(watched, "dated")
    days = [f"2026-01-0{day}" for day in range(1, 7)]
    post = service.post_of([1] * 6, keyed=False)
    post.rows["timestamps"] = days
    (posting := service.prepared(post)).caller_left = True
    next(filter(None, map(watched.posts.advance, itertools.repeat(posting))))
    watched.erase(until=days[2])
    answer = service.send(post)
    assert (answer.stored, answer.duplicates, watched.drift().labeled) == (2, 4, 6)
