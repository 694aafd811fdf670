"""A follower's side of the wire: one thread keeps its version current, and one sends its rows."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol, TypeVar

from calibrant.client import monitoring, registry
from calibrant.client.backlog import Backlog, Batch, Followed
from calibrant.client.encoding import encode_json, given
from calibrant.client.requests import path_of, result_of, with_body
from calibrant.client.retries import Flow, Request
from calibrant.errors import CalibrantError, ConflictError, UnavailableError
from calibrant.maps.export import read_export
from calibrant.numerics.arrays import Integers
from calibrant.schemas.following import Active

Result = TypeVar("Result")

_POLL_SECONDS, _SEND_SECONDS, _RETRY_SECONDS = 0.5, 1.0, 0.2

log = logging.getLogger("calibrant.follow")


class Line(Protocol):
    """A blocking connection that tries each request once."""

    def _run(self, flow: Flow[Result]) -> Result: ...

    def close(self) -> None: ...


class Courier:
    """It belongs to one process. A forked child gets a new one."""

    def __init__(
        self,
        line: Line,
        model_id: str,
        classifier: str | None,
        capacity: int,
        known: Followed | None,
    ) -> None:
        self._line, self._model_id, self._classifier = line, model_id, classifier
        self.backlog, self._stopped, self._sending = (
            Backlog(capacity),
            threading.Event(),
            threading.Lock(),
        )
        self._refusal: CalibrantError | None = None
        self.followed = known or line._run(self._current(None))
        jobs = (
            (self._poll, lambda: self._stopped.wait(_POLL_SECONDS)),
            (self._send, lambda: self.backlog.has_full_batch.wait(_SEND_SECONDS)),
        )
        for job in jobs:
            threading.Thread(target=self._repeat, args=job, name=log.name, daemon=True).start()

    def flush(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while True:
            try:
                self._send(deadline)
                break
            except CalibrantError:
                if time.monotonic() + _RETRY_SECONDS > deadline:
                    raise
                time.sleep(_RETRY_SECONDS)
        refusal, self._refusal = self._refusal, None
        if refusal:
            raise refusal

    def stop(self, timeout: float) -> None:
        """What cannot be stored in that time is dropped."""
        if self._stopped.is_set():
            return
        self._stopped.set()
        self.backlog.has_full_batch.set()
        try:
            self.flush(timeout)
        except CalibrantError as error:
            for batch in self.backlog.seal():
                self.backlog.remove(batch, stored=False)
            log.warning(
                "%s: %d rows were not recorded. %s", self._model_id, self.backlog.dropped, error
            )
        self.backlog.close()
        self._line.close()

    def _repeat(self, work: Callable[[], None], pause: Callable[[], object]) -> None:
        failing = False
        while pause() is not None and not self._stopped.is_set():
            try:
                work()
                failing = False
            except Exception as error:  # the caller goes on being served, whatever happens here
                if not failing and not self._stopped.is_set():
                    log.warning(
                        "%s: still serving version %d. %s",
                        self._model_id,
                        self.followed.active.version,
                        error,
                    )
                failing = True

    def _poll(self) -> None:
        self.followed = self._line._run(self._current(self.followed))

    def _current(self, known: Followed | None) -> Flow[Followed]:
        asked = Request(
            "GET", path_of(self._model_id, "/active"), given(classifier=self._classifier)
        )
        active = yield from result_of(Active, asked)
        if known and known.active == active:
            return known
        export = read_export((yield from registry.export(self._model_id, active.version)))
        checks: dict[str, Any] = {
            name: tuple(getattr(active, name) or ()) or None
            for name in ("score_range", "score_columns", "later_columns")
        }
        return Followed(active, export, replace(export.space, **checks))

    def _send(self, deadline: float | None = None) -> None:
        """All that waits. A row's ID makes it safe to send again."""
        if not self._sending.acquire(
            timeout=-1 if deadline is None else max(deadline - time.monotonic(), 0)
        ):
            raise UnavailableError("The service has not answered in time.", "unreachable")
        try:
            self.backlog.has_full_batch.clear()
            for batch in self.backlog.seal():
                self._store(batch)
            counts = self.backlog.take_counts()
            try:
                for followed in list(counts):
                    if refusal := self._deliver(
                        followed, self._counted(followed, counts[followed])
                    ):
                        log.info("%s: score counts were refused. %s", self._model_id, refusal)
                    del counts[followed]
            finally:
                self.backlog.put_back(counts)
        finally:
            self._sending.release()

    def _store(self, batch: Batch) -> None:
        refusal = self._deliver(
            batch.followed, monitoring.observe(self._model_id, **batch.arguments())
        )
        self.backlog.remove(batch, stored=refusal is None)
        if refusal:
            self._refusal = refusal
            log.warning("%s: %d rows were refused. %s", self._model_id, len(batch.ids), refusal)

    def _counted(self, followed: Followed, counts: Integers) -> Flow[None]:
        body = encode_json({"version": followed.active.version, "tally": counts})
        yield with_body("POST", path_of(self._model_id, "/traffic"), body)

    def _deliver(self, followed: Followed, flow: Flow[Any]) -> CalibrantError | None:
        """The refusal, where it is final. A failure that may pass is raised."""
        try:
            # After an outage, the poll may not yet have seen that the model is another.
            if (
                self._line._run(self._current(self.followed)).active.model_key
                != followed.active.model_key
            ):
                return ConflictError("The model was deleted and fitted anew.", "model_replaced")
            self._line._run(flow)
        except CalibrantError as error:
            if error.status >= 500:
                raise
            return error
        return None
