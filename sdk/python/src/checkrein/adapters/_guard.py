"""What the adapters for frameworks share."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from .._content import text_of
from .._dispatch import CallOptions, GuardOptions, checked
from .._metering import Meter
from .._provider_tools import require_listed
from .._session import Session
from .._steps import keep
from ..config import Hold
from ..run import BaseRun, current_run

if TYPE_CHECKING:
    from typing_extensions import Self


class AdapterOptions(CallOptions, total=False):
    #: `pause` stops the agent in its framework's own way, to be resumed once a person has decided.
    on_escalate: Literal["block", "wait", "pause"]
    #: Log each call of the model as a step. On by default.
    log_turns: bool
    #: By default each call's worst case is held. Give amounts to hold those, or `False` for none.
    reserve: Hold | bool | None
    #: The name to price turns under, in place of the model's own.
    model: str | None
    #: The tools that the provider may run, out of the guard's sight. Any other is refused.
    provider_tools: Collection[str]
    #: Log the prompt that starts the agent as a `user_message`, if it is the user's own words.
    log_user_messages: bool


@dataclass(frozen=True)
class Guard:
    run: BaseRun | None
    meter: Meter
    provider_tools: frozenset[str]
    options: GuardOptions
    logs_user: bool = False
    #: Where the framework cannot stop at a call, `options` answers it as for `block`.
    pauses: bool = False

    @classmethod
    def of(cls, run: BaseRun | None, options: AdapterOptions) -> Self:
        rest: Any = dict(options)
        reserve = rest.pop("reserve", None)
        meter = Meter(
            rest.pop("log_turns", True), reserve is None or reserve, rest.pop("model", None)
        )
        hosted, logs_user = rest.pop("provider_tools", ()), rest.pop("log_user_messages", False)
        if pauses := rest.get("on_escalate") == "pause":
            del rest["on_escalate"]
        return cls(run, meter, frozenset(hosted), checked(rest), logs_user, pauses)

    def nested(self) -> Self:
        """For an agent or a model that runs inside this one, and has a model of its own."""
        return replace(self, meter=replace(self.meter, model=None), logs_user=False)

    def note_prompt(self, content: Any) -> None:
        """Of an agent that no tool has started, since a model writes the prompts of those."""
        if self.logs_user and (text := text_of(content)):
            keep(self.handle()._session, {"type": "user_message", "input": text})

    def handle(self) -> BaseRun:
        return self.run or current_run()

    def blocking(self) -> Session:
        return self.handle().as_sync()._session

    def awaiting(self) -> Session:
        return self.handle().as_async()._session

    def check_provider_tools(self, kinds: Iterable[str]) -> None:
        require_listed(kinds, self.provider_tools)
