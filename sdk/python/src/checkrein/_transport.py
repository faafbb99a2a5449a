"""All that differs between sync and async: sending one request, sleeping and calling a tool."""

from __future__ import annotations

import asyncio
import http.client
import inspect
import io
import os
import ssl
import time
from collections import deque
from collections.abc import AsyncGenerator, Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol, TypeVar
from urllib.parse import SplitResult

if TYPE_CHECKING:
    import aiohttp

T = TypeVar("T")
#: The status, the `Retry-After` header and the body.
Reply = tuple[int, str | None, bytes]

#: Older connections are not reused, as something in between may have dropped them in silence.
IDLE_SECONDS = 15.0
#: aiohttp wants a body over this size as a file, to send it in pieces.
LARGE_BODY = 1 << 20


class Transport(Protocol):
    async def send(
        self, method: str, path: str, body: bytes | None, headers: dict[str, str], timeout: float
    ) -> Reply:
        """Raises `OSError` if no whole reply comes."""

    async def sleep(self, seconds: float) -> None: ...

    async def resolve(self, returned: Any) -> Any:
        """The result of a tool that may be async."""

    async def shield(self, work: Coroutine[Any, Any, T]) -> T:
        """Lets `work` finish even if its caller is cancelled."""


class BlockingTransport:
    """Each request has a connection to itself, so threads share nothing but the idle ones."""

    def __init__(self, url: SplitResult, tls: ssl.SSLContext | None) -> None:
        self._url, self._tls = url, tls
        self._idle: deque[tuple[http.client.HTTPConnection, float, int]] = deque()

    async def send(
        self, method: str, path: str, body: bytes | None, headers: dict[str, str], timeout: float
    ) -> Reply:
        request = (method, self._url.path + path, body, headers)
        if connection := self._reuse(timeout):
            # The server may have closed it. The idempotency key makes a second try safe.
            try:
                return self._exchange(connection, *request)
            except ConnectionError:
                pass
        return self._exchange(self._connect(timeout), *request)

    def _reuse(self, timeout: float) -> http.client.HTTPConnection | None:
        while True:
            try:
                connection, since, process = self._idle.pop()
            except IndexError:
                return None
            # After a fork, parent and child would read each other's verdicts from one socket.
            if process == os.getpid() and time.monotonic() - since < IDLE_SECONDS:
                if connection.timeout != timeout:
                    connection.timeout = timeout
                    connection.sock.settimeout(timeout)
                return connection
            connection.close()

    def _connect(self, timeout: float) -> http.client.HTTPConnection:
        if self._tls:
            return http.client.HTTPSConnection(self._url.netloc, timeout=timeout, context=self._tls)
        return http.client.HTTPConnection(self._url.netloc, timeout=timeout)

    def _exchange(
        self,
        connection: http.client.HTTPConnection,
        method: str,
        path: str,
        body: bytes | None,
        headers: dict[str, str],
    ) -> Reply:
        try:
            if connection.sock is None:
                connection.connect()
            connection.putrequest(method, path, skip_accept_encoding=True)
            for name, value in headers.items():
                connection.putheader(name, value)
            connection.putheader("Content-Length", str(len(body or b"")))
            # A server that refuses a body stops reading it, and its answer says why.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.endheaders(body)
            response = connection.getresponse()
            status, answer = response.status, response.read()
        except BaseException as error:
            connection.close()
            if isinstance(error, http.client.HTTPException):
                raise ConnectionError(repr(error)) from error
            raise
        if not response.will_close:
            self._idle.append((connection, time.monotonic(), os.getpid()))
        return status, response.getheader("Retry-After") if status >= 400 else None, answer

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def resolve(self, returned: Any) -> Any:
        if inspect.iscoroutine(returned):
            returned.close()
            raise TypeError("an async function needs an AsyncRun; see Run.as_async()")
        return returned

    async def shield(self, work: Coroutine[Any, Any, T]) -> T:
        return await work

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop()[0].close()

    __del__ = close


class AsyncTransport:
    """Has a session for each event loop that uses it."""

    def __init__(self, url: SplitResult, tls: ssl.SSLContext | None) -> None:
        self._base, self._tls = url.geturl(), tls
        self._sessions: dict[
            asyncio.AbstractEventLoop, tuple[aiohttp.ClientSession, AsyncGenerator[None]]
        ] = {}
        self._shielded: set[asyncio.Task[Any]] = set()

    async def send(
        self, method: str, path: str, body: bytes | None, headers: dict[str, str], timeout: float
    ) -> Reply:
        import aiohttp  # Slow to import, and sync programs never need it.

        loop = asyncio.get_running_loop()
        session, _ = self._sessions.get(loop) or await self._open(loop)
        try:
            async with session.request(
                method,
                self._base + path,
                data=io.BytesIO(body) if body and len(body) > LARGE_BODY else body,
                headers=headers,
                timeout=aiohttp.ClientTimeout(timeout),
                allow_redirects=False,
            ) as response:
                return response.status, response.headers.get("Retry-After"), await response.read()
        except (aiohttp.ClientError, asyncio.TimeoutError) as error:
            raise ConnectionError(str(error) or "timed out") from error

    async def _open(
        self, loop: asyncio.AbstractEventLoop
    ) -> tuple[aiohttp.ClientSession, AsyncGenerator[None]]:
        import aiohttp

        # With a limit on connections, long polls would starve guard calls.
        connector = aiohttp.TCPConnector(
            limit=0, keepalive_timeout=IDLE_SECONDS, ssl=self._tls or True
        )
        session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())

        async def lifetime() -> AsyncGenerator[None]:
            # A loop closes its generators as it shuts down, and so this session.
            try:
                yield
            finally:
                self._sessions.pop(loop, None)
                await session.close()

        opened = self._sessions[loop] = session, lifetime()
        await anext(opened[1])
        return opened

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def resolve(self, returned: Any) -> Any:
        return await returned if inspect.isawaitable(returned) else returned

    async def shield(self, work: Coroutine[Any, Any, T]) -> T:
        task = asyncio.create_task(work)
        self._shielded.add(task)
        task.add_done_callback(self._shielded.discard)
        return await asyncio.shield(task)

    async def settle(self) -> None:
        """Waits for this loop's shielded work."""
        loop = asyncio.get_running_loop()
        if tasks := [task for task in self._shielded.copy() if task.get_loop() is loop]:
            await asyncio.wait(tasks)

    async def close(self) -> None:
        if opened := self._sessions.get(asyncio.get_running_loop()):
            await opened[1].aclose()
