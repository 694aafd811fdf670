"""The Python client, blocking and async. They run the same calls, and differ in how they wait."""

import asyncio
import inspect
import os
import time
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, cast, get_args

import httpx2

from calibrant.addresses import may_use_proxy
from calibrant.client import calls, monitoring, registry
from calibrant.client.following import BUFFER, AsyncFollower, Follower
from calibrant.client.polling import Poller
from calibrant.client.transport import ApiCall, Flow, Outcome, with_retries
from calibrant.errors import InvalidInputError, quote

__all__ = ["AsyncClient", "AsyncFollower", "Client", "Follower"]

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Http = TypeVar("Http", httpx2.Client, httpx2.AsyncClient)
Method = TypeVar("Method", bound=Callable[..., Any])


def _blocking(
    call: Callable[Parameters, Flow[Result]],
) -> Callable[Concatenate["Client", Parameters], Result]:
    """Turn an API call, written as a generator of requests, into a method of ``Client``."""

    def method(self: "Client", /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        return self._run(call(*args, **kwargs))

    return _described_as(call, method)


def _awaitable(
    call: Callable[Parameters, Flow[Result]],
) -> Callable[Concatenate["AsyncClient", Parameters], Coroutine[Any, Any, Result]]:
    """Turn an API call, written as a generator of requests, into a method of ``AsyncClient``."""

    async def method(
        self: "AsyncClient", /, *args: Parameters.args, **kwargs: Parameters.kwargs
    ) -> Result:
        calls.warned.set(self._warned)
        flow = with_retries(call(*args, **kwargs), self._retries)
        outcome: Outcome = None
        while True:
            try:
                step = flow.send(outcome)
            except StopIteration as done:
                return cast(Result, done.value)
            try:
                if isinstance(step, ApiCall):
                    outcome = await self._http.request(**step.arguments(self._timeout))
                else:
                    await asyncio.sleep(step)
            except httpx2.TransportError as error:
                outcome = error

    return _described_as(call, method)


def _described_as(call: Callable[..., Any], method: Method) -> Method:
    """Copy the call's name, docstring and signature to the method, for ``help`` and editors."""
    signature = inspect.signature(call)
    receiver = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    vars(method)["__signature__"] = signature.replace(
        parameters=[receiver, *signature.parameters.values()],
        return_annotation=get_args(signature.return_annotation)[-1],
    )
    method.__name__ = call.__name__
    method.__doc__ = call.__doc__
    return method


class _Connection(Generic[Http]):
    _session: type[Http]
    _direct: type[Any]

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        timeout: float | None = None,
        retries: int = 3,
    ) -> None:
        url = url or os.environ.get("CALIBRANT_URL") or "http://127.0.0.1:8000"
        api_key = (api_key or os.environ.get("CALIBRANT_API_KEY") or "").strip()
        try:
            usable = httpx2.URL(url).scheme in ("http", "https")
        except httpx2.InvalidURL:
            usable = False
        if not usable:
            raise InvalidInputError(
                f"The service's URL is {quote(url)}, but it must be like http://HOST:PORT."
            )
        if not api_key.isprintable():
            raise InvalidInputError("The key holds a control character.")
        self._url = url
        self._api_key = api_key
        self._timeout = timeout
        self._retries = retries
        self._warned: set[tuple[object, ...]] = set()
        self._by_process: dict[int, Http] = {os.getpid(): self._connect()}

    def _connect(self) -> Http:
        headers = {b"Authorization": f"Bearer {self._api_key}".encode()} if self._api_key else {}
        try:
            # Given a transport, httpx leaves out the environment's proxies and keeps its CA files.
            direct = None if may_use_proxy(self._url) else self._direct()
            return self._session(base_url=self._url, headers=headers, transport=direct)
        except (ImportError, ValueError, httpx2.InvalidURL) as error:
            raise InvalidInputError(
                f"The proxy in ALL_PROXY, HTTP_PROXY or HTTPS_PROXY cannot be used: {error}"
            ) from None

    @property
    def _http(self) -> Http:
        """Return this process's HTTP session, creating it after a fork.

        If a child shared its parent's session, two processes would read from one socket.
        """
        process = os.getpid()
        return self._by_process.get(process) or self._by_process.setdefault(
            process, self._connect()
        )

    def _poller(self, model_id: str, classifier: str | None) -> Poller:
        """Create a follower's poller, on a separate connection that does not retry.

        A follower retries by itself, and must outlive this connection.
        """
        connection = Client(self._url, self._api_key, timeout=self._timeout or 15, retries=0)
        try:
            return Poller(connection, model_id, classifier)
        except BaseException:
            connection.close()
            raise

    def __getstate__(self) -> dict[str, object]:
        """Pickle the settings, including the API key, but not the HTTP sessions."""
        return vars(self) | {"_by_process": {}}


class Client(_Connection[httpx2.Client]):
    """A connection to the service. By default, from CALIBRANT_URL and CALIBRANT_API_KEY.

    ``timeout`` is in seconds: by default 30, and 900 for calls that compute or store many rows.
    A call that finds the service away or overloaded is tried ``retries`` more times. Writes carry
    an idempotency key, so a retry never stores twice. Problems raise ``calibrant.errors``.
    """

    _session = httpx2.Client
    _direct = httpx2.HTTPTransport
    fit = _blocking(calls.fit)
    calibrate = _blocking(calls.calibrate)
    report = _blocking(calls.report)
    thresholds = _blocking(calls.thresholds)
    models = _blocking(registry.models)
    model = _blocking(registry.model)
    delete = _blocking(registry.delete)
    versions = _blocking(registry.versions)
    version = _blocking(registry.version)
    activate = _blocking(registry.activate)
    history = _blocking(registry.history)
    export = _blocking(registry.export)
    export_sql = _blocking(registry.export_sql)
    export_onnx = _blocking(registry.export_onnx)
    import_version = _blocking(registry.import_version)
    observe = _blocking(monitoring.observe)
    observations = _blocking(monitoring.observations)
    observation_page = _blocking(monitoring.observation_page)
    erase = _blocking(monitoring.erase)
    drift = _blocking(monitoring.drift)
    monitor = _blocking(monitoring.monitor)
    configure_monitor = _blocking(monitoring.configure_monitor)
    alerts = _blocking(monitoring.alerts)
    refit = _blocking(monitoring.refit)
    ready = _blocking(registry.ready)
    metrics = _blocking(registry.metrics)

    def follow(
        self, model_id: str, *, classifier: str | None = None, buffer: int = BUFFER
    ) -> Follower:
        """Apply the active version in this process, and keep it current in the background.

        Args:
            classifier: Follow the version that was last active for this tag.
            buffer: How many scores with IDs may wait to be recorded.

        Returns:
            A follower, with ``apply``, ``flush``, ``close``, ``version``, ``problem`` and
            ``dropped``.

        >>> with client.follow("churn") as churn:
        ...     churn.apply([0.9], ids=["a"])
        array([0.75])
        """
        follower = Follower(partial(self._poller, model_id, classifier), buffer)
        follower._begun = follower._begin()
        return follower

    def _run(self, call: Flow[Result]) -> Result:
        """Send a call's requests, with retries, and return its result."""
        calls.warned.set(self._warned)
        flow = with_retries(call, self._retries)
        outcome: Outcome = None
        while True:
            try:
                step = flow.send(outcome)
            except StopIteration as done:
                return cast(Result, done.value)
            try:
                if isinstance(step, ApiCall):
                    outcome = self._http.request(**step.arguments(self._timeout))
                else:
                    time.sleep(step)
            except httpx2.TransportError as error:
                outcome = error

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Connection[httpx2.AsyncClient]):
    """``Client``, for asyncio: the same methods, awaited."""

    _session = httpx2.AsyncClient
    _direct = httpx2.AsyncHTTPTransport
    fit = _awaitable(calls.fit)
    calibrate = _awaitable(calls.calibrate)
    report = _awaitable(calls.report)
    thresholds = _awaitable(calls.thresholds)
    models = _awaitable(registry.models)
    model = _awaitable(registry.model)
    delete = _awaitable(registry.delete)
    versions = _awaitable(registry.versions)
    version = _awaitable(registry.version)
    activate = _awaitable(registry.activate)
    history = _awaitable(registry.history)
    export = _awaitable(registry.export)
    export_sql = _awaitable(registry.export_sql)
    export_onnx = _awaitable(registry.export_onnx)
    import_version = _awaitable(registry.import_version)
    observe = _awaitable(monitoring.observe)
    observations = _awaitable(monitoring.observations)
    observation_page = _awaitable(monitoring.observation_page)
    erase = _awaitable(monitoring.erase)
    drift = _awaitable(monitoring.drift)
    monitor = _awaitable(monitoring.monitor)
    configure_monitor = _awaitable(monitoring.configure_monitor)
    alerts = _awaitable(monitoring.alerts)
    refit = _awaitable(monitoring.refit)
    ready = _awaitable(registry.ready)
    metrics = _awaitable(registry.metrics)

    def follow(
        self, model_id: str, *, classifier: str | None = None, buffer: int = BUFFER
    ) -> AsyncFollower:
        """As ``Client.follow``. Await it, or use it with ``async with``."""
        return AsyncFollower(partial(self._poller, model_id, classifier), buffer)

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
