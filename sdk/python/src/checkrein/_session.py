"""One run, seen through one transport."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ._api import Api, new_key, route
from ._brakes import BrakeWatch
from ._json import encode, given
from ._steps import flush
from .errors import CheckreinError, NotJson, RunStopped, Unavailable, refusal
from .records import Budget, Verdict

if TYPE_CHECKING:
    from ._metering import LlmCall

#: A tool's name and its arguments: an object, or the JSON text of one.
Call = tuple[str, Any]
Context = Mapping[str, Any] | None

#: An adapter is given a reply soon after it is logged, so only the latest matter.
REMEMBERED_REPLIES = 64


@dataclass
class RunState:
    """Shared by every handle on the run. A halt sticks, as answers can arrive out of order."""

    id: str
    agent_id: str | None = None
    budget: Budget | None = None
    halted: bool = False
    halt_reason: str | None = None
    halt_scope: str | None = None
    #: How many answers have told of a halt.
    halts: int = 0
    logged_replies: deque[Any] = field(default_factory=lambda: deque(maxlen=REMEMBERED_REPLIES))
    #: The ids of metered streams, whose messages the caller puts together.
    logged_streams: deque[str] = field(default_factory=lambda: deque(maxlen=REMEMBERED_REPLIES))
    #: Names the model's latest turn. A call that is repeated in another turn shares its approval.
    turn: str = field(default_factory=new_key)
    #: The program has logged that turn itself, with `log_step`.
    logged_by_hand: bool = False
    #: The size of the history, for a call that asks the provider to add it.
    last_turn_tokens: int = 0
    last_response_id: Any = None
    streams: set[LlmCall] = field(default_factory=set)
    brakes: BrakeWatch = field(default_factory=BrakeWatch)
    #: The calls that a framework has stopped at, by its id for each, with their approvals' ids.
    paused: dict[str, str | None] = field(default_factory=dict)
    #: Stands for each call that is under way, and will pause if it escalates.
    may_pause: set[object] = field(default_factory=set)
    #: Another worker has resumed the same conversation, and may still need the run.
    is_shared: bool = False

    def __post_init__(self) -> None:
        self.path = route("agent-runs", self.id)

    def observe(self, answer: Mapping[str, Any]) -> None:
        if answer.get("halt") or answer.get("halt_reason") or answer.get("status") == "failed":
            self.halt(answer.get("halt_reason"), answer.get("halt_scope"))

    def halt(self, reason: str | None, scope: str | None) -> None:
        if not self.halt_reason:
            self.halt_reason, self.halt_scope = reason, scope
        self.halted = True
        self.halts += 1

    @property
    def is_at_cap(self) -> bool:
        """Whether it has halted in a way that a top-up can lift."""
        reason = self.halt_reason or ""
        by_ancestor = reason == "parent" and self.halt_scope == "ancestor"
        return reason.startswith("budget_") or reason == "unpriced_usage" or by_ancestor

    def begin_turn(self) -> None:
        self.turn = new_key()

    def raise_if_halted(self) -> None:
        if self.halted:
            raise self.stopped()

    def stopped(self) -> RunStopped:
        why = ", ".join(filter(None, [self.halt_reason, self.halt_scope]))
        body = {"code": "run_stopped", "message": f"the run has stopped ({why or 'ended'})"}
        body |= given(halt_reason=self.halt_reason, halt_scope=self.halt_scope)
        return RunStopped(409, body)


@dataclass
class Session:
    api: Api
    run: RunState

    @property
    def is_async(self) -> bool:
        return self.api.transport is self.api.link.awaiting

    def in_mode(self, *, is_async: bool) -> Session:
        link = self.api.link
        return Session(Api(link, link.awaiting if is_async else link.blocking), self.run)

    async def request(
        self, method: str, path: str, body: Any = None, *, key: str | None = None, wait: float = 0
    ) -> dict[str, Any]:
        """A request under the run's path, noting any halt that the answer tells of."""
        try:
            answer = await self.api.request(method, self.run.path + path, body, key=key, wait=wait)
        except RunStopped as error:
            self.run.halt(error.halt_reason, error.halt_scope)
            raise
        self.run.observe(answer)
        return answer

    async def check_brakes(self) -> None:
        """Raises `RunStopped` if the run has stopped, or must."""
        if "halt" not in (answer := await self.request("GET", "/brakes")):
            raise Unavailable("the answer does not tell of the brakes")
        if answer["status"] != "running":
            raise self.run.stopped()
        self.run.raise_if_halted()

    async def refresh(self) -> None:
        """The one way in which a halt is lifted: the server says that the run is running again."""
        run, halts = self.run, self.run.halts
        answer = await self.api.request("GET", run.path + "/resume")
        # A halt that was heard of meanwhile may be newer than this answer.
        if run.halts == halts and (answer["status"] == "running" or answer["halt_reason"]):
            run.halted, run.halt_reason, run.halt_scope = answer["status"] != "running", None, None
        run.budget = Budget(answer["run"]["budget"])
        run.observe(answer)

    async def guard(
        self, name: str, args: Any, context: Context, key: str | None, turn: str | None
    ) -> Verdict:
        body = _proposal(name, args, context, turn or self.run.turn)
        if self.api.link.backlog:
            await flush(self)  # Budgets and rules must have seen all that has run.
        return _verdict(await self.request("POST", "/guard-tool", body, key=key))

    async def guard_all(
        self, calls: Sequence[Call], context: Context, turn: str | None
    ) -> list[Verdict | CheckreinError]:
        """Judges a turn's calls in one round trip. One that fails does not affect the others."""
        answers: dict[int, Verdict | CheckreinError] = {}
        items, run_id = {}, encode(self.run.id)
        for index, (name, args) in enumerate(calls):
            try:
                proposal = _proposal(name, args, context, turn or self.run.turn)
                items[index] = f'{{"run_id":{run_id},"guard":{proposal}}}'
            except NotJson as error:
                answers[index] = error
        try:
            answers.update(zip(items, await self._batch(list(items.values())), strict=True))
        except CheckreinError as error:
            answers.update(dict.fromkeys(items, error))
        return [answers[index] for index in range(len(calls))]

    async def _batch(self, items: list[str]) -> list[Verdict | CheckreinError]:
        if not items:
            return []
        await flush(self)
        body = f'{{"items":[{",".join(items)}]}}'
        results = (await self.api.request("POST", "/agent-runs/batch", body)).get("results")
        if not isinstance(results, list) or len(results) != len(items):
            raise Unavailable("the answer does not have a result for each call")
        answers: list[Verdict | CheckreinError] = []
        for result in results:
            match result:
                case {"status": int(status), "body": dict(answer)}:
                    self.run.observe(answer)
                    answers.append(_verdict(answer) if status == 200 else refusal(status, answer))
                case _:
                    raise Unavailable("the answer is not a batch's")
        return answers


def _proposal(name: str, args: Any, context: Context, turn: str) -> str:
    call = {"tool_name": name, "args": args, "context": context, "turn": turn}
    try:
        return encode(call)
    except NotJson:
        # Sent as text, a NaN is the server's to block, explain and count against the budget.
        return encode({**call, "args": encode(args, allow_nan=True)})


def _verdict(answer: dict[str, Any]) -> Verdict:
    decision = answer.get("decision")
    if not (
        decision == "block"
        or (decision == "allow" and "validated_args" in answer)
        or (decision == "escalate" and answer.get("approval_id"))
    ):
        raise Unavailable("the answer is not a verdict")
    return Verdict(answer)
