"""The live stream. It never reconnects, as that would skip events in silence."""

import asyncio
import json
from collections.abc import AsyncGenerator, Generator
from contextlib import contextmanager
from typing import Any

from ._api import Link, route
from ._record import Event
from .errors import ApiError, StreamClosed, Unavailable


def events(link: Link, agent_id: str | None) -> Generator[Event]:
    from websockets.sync.client import connect

    with _our_errors(), connect(**_settings(link, agent_id)) as socket:
        while True:
            yield Event(json.loads(socket.recv()))


async def async_events(link: Link, agent_id: str | None) -> AsyncGenerator[Event]:
    from websockets.asyncio.client import connect

    with _our_errors():
        async with connect(**_settings(link, agent_id)) as socket:
            while True:
                yield Event(json.loads(await socket.recv()))


def _settings(link: Link, agent_id: str | None) -> dict[str, Any]:
    path = route("agent-runs", "stream", agent_id=agent_id)
    return {
        "uri": "ws" + link.url[len("http") :] + path,
        "additional_headers": link.headers,
        "ssl": link.tls,
        "open_timeout": link.timeout,
        "close_timeout": 1,
        "max_size": None,
        "proxy": None,
    }


@contextmanager
def _our_errors() -> Generator[None]:
    from websockets import ConnectionClosed, InvalidStatus, WebSocketException

    try:
        yield
    except ConnectionClosed as error:
        raise StreamClosed(str(error)) from error
    except InvalidStatus as error:
        raise ApiError(error.response.status_code, {"message": str(error)}) from error
    except (OSError, asyncio.TimeoutError, WebSocketException) as error:
        raise Unavailable(f"the stream could not be opened: {error}") from error
