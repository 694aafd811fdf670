"""Sending what a follower has served to the service, from a thread of its own."""

import math
import threading
import time

import numpy as np
from pydantic import ValidationError

from calibrant.client import monitoring
from calibrant.client.backlog import Backlog, Batch
from calibrant.client.encoding import encode_json
from calibrant.client.polling import Followed, Poller, log
from calibrant.client.transport import Flow, path_of, with_body
from calibrant.errors import CalibrantError, ConflictError, UnavailableError
from calibrant.numerics.arrays import Floats, Integers, chunks
from calibrant.rows.container import Rows
from calibrant.schemas.following import Active

_GATHER_SECONDS = 0.2  # between sends; a killed process loses about this much traffic
_IDLE_SECONDS = 1.0
_STALLED_SECONDS = 5.0
_LOG_SECONDS = 10.0
_MOST_REJECTIONS = 5  # or one batch that a firewall dislikes would hold up all the later ones
_STOPPED = 2**62  # as the number of rounds done, so that nobody waits for another


class Recorder:
    """Buffers the rows that one process has served, and sends them to the service.

    Only its background thread sends, so that a caller's timeout always holds.
    """

    def __init__(self, poller: Poller, capacity: int) -> None:
        self.dropped = 0
        self.failure: CalibrantError | None = None
        """Why the last attempt to send failed, if it did."""
        self._poller = poller
        self._backlog = Backlog(capacity)
        self._is_closed = False
        self._hurry = threading.Event()
        self._progress = threading.Condition()
        self._rounds_begun = self._rounds_done = 0
        self._last_loss: CalibrantError | None = None
        self._reported_drops = 0
        self._request_began: float | None = None
        self._counts_sent_at = self._loss_logged_at = -math.inf

    def record(self, followed: Followed, rows: Rows) -> None:
        """Buffer served rows for sending or, if they have no IDs, only count their scores."""
        if rows.ids is None:
            self._backlog.count(followed, rows)
            return
        scores = np.asarray(rows.source.scores)
        # A batch job may outrun a healthy service, so it waits for room. A request never does.
        may_wait = len(rows) > 1 and scores.size > self._backlog.capacity / 10
        size = self._backlog.batch_rows(math.prod(scores.shape[1:]))
        if len(rows) > size:
            for part in chunks(len(rows), size):
                self._add(followed, rows[part], scores[part], may_wait=may_wait)
        elif len(rows):
            self._add(followed, rows, scores, may_wait=may_wait)

    def _add(self, followed: Followed, rows: Rows, scores: Floats, *, may_wait: bool) -> None:
        """Buffer the rows. If there is no room, wait where allowed, or count them as dropped."""
        while not self._backlog.add(followed, rows, scores):
            if not (may_wait and self._is_sending and scores.size <= self._backlog.capacity):
                self._backlog.count(followed, rows)
                why = "The follower is closed." if self._is_closed else "The buffer is full."
                self._lose(len(rows), UnavailableError(why, "buffer_full"))
                return
            with self._progress:
                self._hurry.set()
                self._progress.wait(_GATHER_SECONDS)

    @property
    def _is_sending(self) -> bool:
        """Whether sending is making progress: it has not failed, stalled or been closed."""
        began = self._request_began
        is_stalled = began is not None and time.monotonic() - began > _STALLED_SECONDS
        return not (self.failure or is_stalled or self._is_closed)

    def wait_until_sent(self, timeout: float) -> bool:
        """Wait until all rows so far are sent or dropped, and say whether that was in time."""
        deadline = time.monotonic() + timeout
        with self._progress:
            wanted = self._rounds_begun + 1
            while self._rounds_done < wanted and (left := deadline - time.monotonic()) > 0:
                self._backlog.has_rows.set()
                self._hurry.set()
                self._progress.wait(min(left, _GATHER_SECONDS))
            return self._rounds_done >= wanted

    def flush(self, timeout: float) -> None:
        """Wait until all rows so far are sent, and raise if that takes too long.

        It also raises, once, for the rows that were dropped since the last flush.
        """
        reported = self._reported_drops
        is_sent = self.wait_until_sent(timeout)
        self._reported_drops = self.dropped
        if not is_sent:
            raise self._reason_for_delay()
        if self._last_loss and self.dropped > reported:
            raise self._last_loss

    def _reason_for_delay(self) -> CalibrantError:
        late = UnavailableError("The service has not answered in time.", "unreachable")
        return self.failure or late

    def close(self, timeout: float) -> None:
        """Send the buffered rows and stop. Rows not stored within ``timeout`` are dropped."""
        self._is_closed = True
        self._backlog.close()
        if not self.wait_until_sent(timeout):
            unsent = [batch for batch in self._backlog.seal() if self._backlog.remove(batch)]
            self._loss_logged_at = -math.inf
            self._lose(sum(len(batch.ids) for batch in unsent), self._reason_for_delay())
        self.stop()

    def stop(self) -> None:
        """End the sending thread without flushing, and wake all who wait for it."""
        self._is_closed = True
        self._backlog.close()
        with self._progress:
            self._rounds_done = _STOPPED
            self._progress.notify_all()
        self._backlog.has_rows.set()
        self._hurry.set()

    def run(self) -> None:
        """Send buffered rows until stopped. This is the background thread's loop.

        A row is sent at once, unless other rows have only just been sent.
        """
        while self._rounds_done != _STOPPED:
            self._backlog.has_rows.wait(_IDLE_SECONDS)
            try:
                self._send_all()
            except Exception as error:  # the rows wait for the next round, whatever happens here
                if not self.failure and not self._is_closed:
                    log.warning("%s: rows wait to be recorded. %s", self._poller.model_id, error)
                self.failure = (
                    error if isinstance(error, CalibrantError) else UnavailableError(str(error))
                )
                time.sleep(_GATHER_SECONDS)
            if not self._backlog.has_a_full_batch:
                self._hurry.wait(_GATHER_SECONDS)

    def _send_all(self) -> None:
        """Send every waiting batch, and then the score counts if it is time for them."""
        with self._progress:
            is_wanted = self._hurry.is_set()
            self._hurry.clear()
            self._backlog.has_rows.clear()
            self._rounds_begun += 1
        try:
            for batch in self._backlog.seal():
                self._send(batch)
            is_time = time.monotonic() - self._counts_sent_at >= _IDLE_SECONDS
            if self._backlog.has_counts and (is_wanted or is_time):
                self._send_counts()
        finally:
            self._request_began = None
        with self._progress:
            self.failure = None
            self._rounds_done = max(self._rounds_done, self._rounds_begun)
            self._progress.notify_all()

    def _send(self, batch: Batch) -> None:
        """Post one batch as observations, and drop it if the service refuses it for good.

        A temporary failure is raised and the batch stays: its IDs make it safe to send again.
        """
        active = None
        self._request_began = time.monotonic()
        try:
            # Ask again: after an outage, the poll may not have seen that the model was replaced.
            active = self._poller.ask()
            if not _is_still_known(batch.followed.active, active):
                raise ConflictError("The model was deleted and fitted anew.", "model_replaced")
            observe = monitoring.observe(self._poller.model_id, **batch.arguments())
            self._poller.connection._run(observe)
            self._backlog.remove(batch)
        except CalibrantError as error:
            if active and _is_from_a_proxy(error) and not isinstance(error, UnavailableError):
                batch.rejections += 1
            if _is_temporary(error) and batch.rejections < _MOST_REJECTIONS:
                raise
            if self._backlog.remove(batch):
                self._lose(len(batch.ids), error)
        with self._progress:
            self.failure = None
            self._progress.notify_all()

    def _send_counts(self) -> None:
        """Post the histograms of the scores that were served without IDs.

        A repeat could not be recognized, so they are sent at most once, and only after the service
        has responded to a poll.
        """
        self._counts_sent_at = self._request_began = time.monotonic()
        try:
            active = self._poller.ask()
            for followed, counts in self._backlog.take_counts().items():
                if _is_still_known(followed.active, active):
                    self._poller.connection._run(self._post_counts(followed, counts))
        except CalibrantError as error:
            if _is_temporary(error):
                raise
            log.info("%s: score counts were refused. %s", self._poller.model_id, error)

    def _post_counts(self, followed: Followed, counts: Integers) -> Flow[None]:
        body = encode_json({"version": followed.active.version, "tally": counts})
        yield with_body("POST", path_of(self._poller.model_id, "/traffic"), body)

    def _lose(self, rows: int, error: CalibrantError) -> None:
        """Count rows as dropped, and log the reason, at most every few seconds."""
        if not rows:
            return
        with self._progress:
            self.dropped += rows
            self._last_loss = error
        if time.monotonic() - self._loss_logged_at > _LOG_SECONDS:
            self._loss_logged_at = time.monotonic()
            message = "%s: rows were not recorded, %d so far. %s"
            log.error(message, self._poller.model_id, self.dropped, error)


def _is_still_known(served: Active, active: Active) -> bool:
    """Say whether the served version's number still means the same fit in the service."""
    is_replaced = served.version == active.version and served.fitted_at not in (
        None,
        active.fitted_at,
    )
    return served.is_same_model(active) and not is_replaced


def _is_temporary(error: CalibrantError) -> bool:
    """Say whether a failed send is worth retrying.

    During a deployment, a proxy may respond in the service's place, or a key may be missing.
    """
    return _is_from_a_proxy(error) or error.status >= 500 or error.status == 401


def _is_from_a_proxy(error: CalibrantError) -> bool:
    """Say whether the error's response was not in Calibrant's format, as a proxy's page is not."""
    return isinstance(error.__cause__, ValidationError)
