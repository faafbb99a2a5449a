"""Requests: the key, retries under one idempotency key, and errors."""

from __future__ import annotations

import json
import os
import random
import ssl
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote, urlencode, urlsplit

from ._json import encode, given
from ._transport import AsyncTransport, BlockingTransport, Transport
from .errors import CheckreinError, Unavailable, refusal

if TYPE_CHECKING:
    from ._steps import Backlog

T = TypeVar("T")

DEFAULT_URL = "http://127.0.0.1:3100"
FIRST_PAUSE_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 5.0
#: Unless `max_retries` is set: this many retries at least, and then one about every second.
LEAST_RETRIES = 2
STEADY_PAUSE_SECONDS = 1.0
#: How long the server may work on an execution or a replay, unless the request says.
SLOW_SECONDS = 120.0
#: Under the idle limit of most proxies.
LONG_POLL_SECONDS = 25


@dataclass
class Link:
    """What a client's sync and async sides share."""

    url: str
    headers: dict[str, str] = field(repr=False)
    timeout: float
    max_retries: int | None
    tls: ssl.SSLContext | None
    backlog: Backlog
    log_content: bool = False

    def __post_init__(self) -> None:
        parts = urlsplit(self.url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.username:
            raise CheckreinError(f"the server's URL must look like {DEFAULT_URL}")
        self.tls = (self.tls or ssl.create_default_context()) if parts.scheme == "https" else None
        self.blocking = BlockingTransport(parts, self.tls)
        self.awaiting = AsyncTransport(parts, self.tls)


def new_key() -> str:
    return os.urandom(16).hex()


def route(*segments: str, **query: Any) -> str:
    if any(segment in ("", ".", "..") for segment in segments):
        raise ValueError("an id or name in a path cannot be empty, `.` or `..`")
    path = "".join("/" + quote(segment, safe="") for segment in segments)
    search = urlencode(given(**query))
    return f"{path}?{search}" if search else path


@dataclass
class Api:
    link: Link
    transport: Transport
    #: In place of the link's own.
    max_retries: int | None = None
    #: Sent beside the link's own.
    headers: Mapping[str, str] | None = None

    async def request(
        self, method: str, path: str, body: Any = None, *, key: str | None = None, wait: float = 0
    ) -> dict[str, Any]:
        """`body` may be JSON text already. `wait` is how long the server may hold the request."""
        return await self.exchange(method, path, body, read_object, key, wait)

    async def exchange(
        self,
        method: str,
        path: str,
        body: Any,
        read: Callable[[int, bytes], T],
        key: str | None = None,
        wait: float = 0,
    ) -> T:
        link, headers = self.link, self.link.headers
        data = None if body is None else (body if isinstance(body, str) else encode(body)).encode()
        if method != "GET":
            headers = {**headers, **(self.headers or {}), "Idempotency-Key": key or new_key()}
        retries, timeout = None, link.timeout + wait
        while True:
            asked = None
            try:
                status, asked, raw = await self.transport.send(method, path, data, headers, timeout)
                return read(status, raw)
            except (OSError, Unavailable) as error:
                most = link.max_retries if self.max_retries is None else self.max_retries
                retries = retries or _Retries(most, time.monotonic() + link.timeout)
                if (pause := retries.next_pause(asked)) is None:
                    raise Unavailable(f"{method} {link.url}{path} failed: {error}") from error
            await self.transport.sleep(pause)


@dataclass
class _Retries:
    """Of one request. With no `most`, they go on until `deadline`, to outlast a restart."""

    most: int | None
    deadline: float
    made: int = 0

    def next_pause(self, retry_after: str | None) -> float | None:
        """None once it is time to give up."""
        made, left = self.made, self.deadline - time.monotonic()
        self.made += 1
        backoff, jitter = FIRST_PAUSE_SECONDS * 2.0 ** min(made, 10), random.uniform(0.5, 1)
        asked = float(retry_after) if retry_after and retry_after.isdecimal() else 0
        if made < (LEAST_RETRIES if self.most is None else self.most):
            return min(max(backoff * jitter, asked), LONGEST_PAUSE_SECONDS)
        if self.most is None and left > 0:
            return min(max(min(backoff, STEADY_PAUSE_SECONDS) * jitter, asked), left)
        return None


def read_object(status: int, raw: bytes) -> dict[str, Any]:
    """For the SDK's own routes, where anything else did not come from the server."""
    body = _read(status, raw)
    if not isinstance(body, dict):
        raise Unavailable("the answer is not a JSON object")
    return body


def read_any(status: int, raw: bytes) -> Any:
    """Other routes may also answer with a list, or with nothing."""
    body = {} if status == 204 else _read(status, raw)
    if not isinstance(body, dict | list):
        raise Unavailable("the answer is not a JSON object or list")
    return body


def _read(status: int, raw: bytes) -> Any:
    try:
        body = json.loads(raw.decode())
    except (ValueError, RecursionError):
        body = None
    if status < 300:
        return body
    error = refusal(status, body if isinstance(body, dict) else {})
    if status >= 500 or status in (408, 429):
        raise Unavailable(str(error)) from error
    raise error
