"""Which guard, if any, covers the code that is running."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from langchain_core.runnables.config import var_child_runnable_config

from .._guard import Guard

#: In a message's `response_metadata`: the run in which the model wrote it.
RUN_ID = "checkrein_run_id"


@dataclass
class Scope:
    guard: Guard
    #: The tool call that the guard has allowed, until it runs.
    cleared: Any = None
    #: What tools have returned, by call id, before LangChain made text of it.
    results: dict[str | None, Any] = field(default_factory=dict)
    #: Whether a chat model has been asked, and whether one has answered.
    metered: bool = False
    answered: bool = False


scope: ContextVar[Scope | None] = ContextVar("checkrein_langchain", default=None)

#: Each node has a context of its own. All the nodes of one invocation share a stream writer, and
#: a subgraph's have a prefix of their own.
_graphs: WeakKeyDictionary[Any, dict[str, Guard]] = WeakKeyDictionary()


def configurable() -> dict[str, Any]:
    return (var_child_runnable_config.get() or {}).get("configurable") or {}


def _place() -> tuple[Any, str]:
    config = configurable()
    writer = getattr(config.get("__pregel_runtime"), "stream_writer", None)
    return writer, config.get("checkpoint_ns", "").rpartition("|")[0]


def cover_graph(guard: Guard) -> None:
    """Makes the guard cover the other nodes of this invocation, such as a summarizer's."""
    writer, graph = _place()
    if writer:
        _graphs.setdefault(writer, {})[graph] = guard.nested()


def current() -> Scope | None:
    writer, graph = _place()
    own, covering = scope.get(), _graphs.get(writer, {}).get(graph) if writer else None
    return own or (Scope(covering) if covering else None)
