"""Keeping a follower's version current."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, TypeVar

from calibrant.client import registry
from calibrant.client.encoding import given
from calibrant.client.transport import ApiCall, Flow, path_of, result_of
from calibrant.errors import InvalidInputError
from calibrant.maps.export import Export, read_export
from calibrant.rows.space import Space
from calibrant.schemas.following import Active

Result = TypeVar("Result")

POLL_SECONDS = 0.5
_REMINDER_SECONDS = 60

log = logging.getLogger("calibrant.follow")


class Connection(Protocol):
    """A blocking client that tries each request once."""

    def _run(self, flow: Flow[Result]) -> Result: ...

    def close(self) -> None: ...


@dataclass(frozen=True, eq=False)
class Followed:
    """A version, as the service applies it."""

    active: Active
    export: Export
    space: Space

    @classmethod
    def of(cls, active: Active, document: object) -> Self:
        """Build it from a downloaded export, with the checks on scores that the service applies."""
        export = read_export(document)
        checks: dict[str, Any] = {
            name: tuple(getattr(active, name) or ()) or None
            for name in ("score_range", "score_columns", "later_columns")
        }
        return cls(active, export, replace(export.space, **checks))

    def __reduce__(self) -> tuple[Callable[..., Self], tuple[object, ...]]:
        return self.of, (self.active, self.export.model_dump(mode="json"))


class Poller:
    """Keeps a local copy of a model's active version, by polling the service.

    It has no thread or lock, so it survives a fork and can be pickled.
    """

    def __init__(self, connection: Connection, model_id: str, classifier: str | None) -> None:
        self.connection = connection
        self.model_id = model_id
        self._classifier = classifier
        self.problem: str | None = None
        """Why the version in use may not be the active one."""
        self._unreadable: Active | None = None
        self._logged_at = -math.inf
        self.followed = self._download(self.ask())
        self.polled_at = time.monotonic()

    @property
    def is_due(self) -> bool:
        """Whether it is time for the next poll."""
        return time.monotonic() - self.polled_at > POLL_SECONDS

    def ask(self) -> Active:
        """Ask the service which version is active."""
        options = given(classifier=self._classifier)
        request = ApiCall("GET", path_of(self.model_id, "/active"), options)
        return self.connection._run(result_of(Active, request))

    def poll(self) -> None:
        """Switch to the active version if it has changed.

        A failure is logged and never raised, so that the version in use keeps serving.
        """
        try:
            self._update(self.ask())
        except Exception as error:
            self._report(logging.WARNING, str(error))
        self.polled_at = time.monotonic()

    def _update(self, active: Active) -> None:
        """Download the active version if it is new, or report that this release cannot read it."""
        if active not in (self.followed.active, self._unreadable):
            try:
                self.followed = self._download(active)
            except InvalidInputError:
                self._unreadable = active
                self._logged_at = -math.inf
        if active == self._unreadable:
            self._report(
                logging.ERROR,
                f"Version {active.version} is active, but this release of Calibrant cannot read "
                "it. Upgrade Calibrant in this program.",
            )
        else:
            self.problem = None
            self._logged_at = -math.inf

    def _download(self, active: Active) -> Followed:
        return Followed.of(
            active, self.connection._run(registry.export(self.model_id, active.version))
        )

    def _report(self, level: int, problem: str) -> None:
        """Record why the version in use may be outdated, and log it at most once a minute."""
        self.problem = problem
        if time.monotonic() - self._logged_at > _REMINDER_SECONDS:
            self._logged_at = time.monotonic()
            version = self.followed.active.version
            log.log(level, "%s: still serving version %d. %s", self.model_id, version, problem)

    def __getstate__(self) -> dict[str, object]:
        """Pickle without the monotonic times, which mean nothing on another machine."""
        return vars(self) | {"polled_at": -math.inf, "_logged_at": -math.inf}
