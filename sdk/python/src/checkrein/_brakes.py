"""Hearing of a halt while a model is still answering."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from ._api import LONG_POLL_SECONDS, Api, route
from ._modes import finish
from .errors import CheckreinError

if TYPE_CHECKING:
    from ._session import Session

PAUSE_SECONDS = 1.0


class BrakeWatch:
    """One long poll for all of a run's streams. It has a thread, so sync callers hear it too."""

    def __init__(self) -> None:
        self._listeners: set[Callable[[], None]] = set()
        self._lock = threading.RLock()  # A stream that is garbage collected may come here.
        #: The process whose thread is polling. A fork does not inherit the thread.
        self._polling: int | None = None

    def add(self, session: Session, on_halt: Callable[[], None]) -> None:
        with self._lock:
            self._listeners.add(on_halt)
            if self._polling != os.getpid():
                self._polling = os.getpid()
                threading.Thread(target=self._poll, args=(session,), daemon=True).start()

    def remove(self, on_halt: Callable[[], None]) -> None:
        with self._lock:
            self._listeners.discard(on_halt)

    def _poll(self, session: Session) -> None:
        run, link = session.run, session.api.link
        api, path = Api(link, link.blocking), run.path + route("brakes", wait=LONG_POLL_SECONDS)
        while True:
            began = time.monotonic()
            try:
                answer = finish(api.request("GET", path, wait=LONG_POLL_SECONDS))
            except CheckreinError:
                answer = {}  # The call goes on, as its hold bounds what it can spend.
            with self._lock:
                if self._listeners:
                    run.observe(answer)
                while run.halted and self._listeners:
                    self._listeners.pop()()
                if not self._listeners:
                    self._polling = None
                    return
            time.sleep(max(began + PAUSE_SECONDS - time.monotonic(), 0))
