"""The clients."""

from __future__ import annotations

import os
import ssl
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from . import _stream
from ._api import DEFAULT_URL, SLOW_SECONDS, Api, Link, read_any, route
from ._dispatch import Dispatch
from ._json import given
from ._modes import Awaiting, Blocking, finish, operation
from ._record import Event
from ._session import RunState, Session
from ._steps import flush, logger
from ._tracing import trace_headers
from .channels import AsyncChannels, AsyncDeliveries, Channels, Deliveries
from .config import SharedPolicy, TopUp
from .errors import ApiError, CheckreinError
from .outcome import Outcome
from .records import (
    Amounts,
    Approval,
    ApprovalPage,
    AuditPage,
    Budget,
    Checkpoint,
    Execution,
    ExecutionBatch,
    Replay,
    Reservation,
    RunPage,
    Summary,
    Trace,
)
from .resources import Agents, AsyncAgents, AsyncKeys, AsyncSchemas, Keys, Schemas
from .run import AsyncRun, BaseRun, Run, dispatch_approval

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

R = TypeVar("R", bound=BaseRun)


@dataclass
class Resumed(Generic[R]):
    run: R
    status: Literal["running", "completed", "failed", "halted"]
    budget_remaining: Amounts
    checkpoint: Checkpoint | None
    pending_approval: Approval | None
    #: Those pending, approved but unclaimed, or claimed with `outcome_unknown`.
    approvals: list[Approval]
    #: The holds that are still open. Settle or release them if you know how their calls went.
    reservations: list[Reservation]


class BaseClient(ABC, Generic[R]):
    """What `Checkrein` and `AsyncCheckrein` share. Threads, tasks and forks may share a client."""

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        timeout_ms: float = 10_000,
        max_retries: int | None = None,
        tls: ssl.SSLContext | None = None,
        log_content: bool = False,
    ) -> None:
        """`url` and `key` default to `CHECKREIN_URL` and `CHECKREIN_KEY`.

        Unless `max_retries` is set, a request is retried for `timeout_ms` after it first fails.
        `log_content` puts the text of each LLM turn's prompt and answer in its step.
        """
        url = (url or os.environ.get("CHECKREIN_URL") or DEFAULT_URL).rstrip("/")
        key = (key or os.environ.get("CHECKREIN_KEY", "")).strip()
        if not (key and key.isascii() and key.isprintable()):
            raise CheckreinError("pass a valid `key`, or set CHECKREIN_KEY")
        if timeout_ms <= 0:
            raise ValueError("`timeout_ms` must be above 0")
        headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        link = Link(url, headers, timeout_ms / 1000, max_retries, tls, {}, log_content)
        self._api = Api(link, link.blocking if isinstance(self, Blocking) else link.awaiting)

    @abstractmethod
    def _handle(self, session: Session) -> R: ...

    def _run(self, run_id: str, answer: dict[str, Any]) -> R:
        state = RunState(run_id, answer["agent_id"], Budget(answer["budget"]))
        state.observe(answer)
        return self._handle(Session(self._api, state))

    @operation
    async def agent_run(
        self,
        /,
        agent: str,
        *,
        goal: str | None = None,
        external_id: str | None = None,
        subject: str | None = None,
        session: str | None = None,
        parent_run_id: str | None = None,
        max_steps: int | None = None,
        max_tokens: int | None = None,
        max_usd: float | Decimal | None = None,
        traceparent: str | None = None,
        idempotency_key: str | None = None,
        **fields: Any,
    ) -> R:
        """Starts a run, which also spends from the budgets of its `subject` and its parent.

        `session` joins the runs of one conversation, for rules of `scope: session`.
        `traceparent` is that of the active OpenTelemetry span by default; `""` sends none.
        Raises `RunStopped` if the kill switch is on, and `BudgetExhausted` if a budget is used up.
        """
        caps = given(max_steps=max_steps, max_tokens=max_tokens, max_usd=max_usd)
        body = given(agent=agent, goal=goal, external_id=external_id, **caps, **fields)
        body |= given(subject=subject, session=session, parent_run_id=parent_run_id)
        api = replace(self._api, headers=trace_headers(traceparent))
        started = await api.request("POST", "/agent-runs", body, key=idempotency_key)
        return self._run(started["run_id"], started)

    @operation
    async def resume_agent_run(self, run_id: str) -> Resumed[R]:
        answer = await self._api.request("GET", route("agent-runs", run_id, "resume"))
        checkpoint, pending = answer["checkpoint"], answer["pending_approval"]
        run = self._run(run_id, answer["run"])
        run._session.run.observe(answer)
        return Resumed(
            run=run,
            status=answer["status"],
            budget_remaining=Amounts(answer["budget_remaining"]),
            checkpoint=checkpoint and Checkpoint(checkpoint),
            pending_approval=pending and Approval(pending),
            approvals=Approval.each(answer["approvals"]),
            reservations=Reservation.each(answer["reservations"]),
        )

    @operation
    async def set_agent_run_budget(self, run_id: str, **caps: Unpack[TopUp]) -> Summary:
        """Changes the caps given (`None` removes one), and resumes a run that only they stopped."""
        return Summary(await self._api.request("POST", route("agent-runs", run_id, "budget"), caps))

    @operation
    async def get_agent_run(
        self, run_id: str, *, after: int | None = None, limit: int | None = None
    ) -> Trace:
        path = route("agent-runs", run_id, after=after, limit=limit)
        return Trace(await self._api.request("GET", path))

    @operation
    async def list_agent_runs(self, /, **filters: str | int | None) -> RunPage:
        """By `q`, `agent_id`, `status`, `external_id`, `subject`, `session` and `parent_run_id`.

        `since` and `until` bound when they started. `page` and `limit` page the list.
        """
        return RunPage(await self._api.request("GET", route("agent-runs", **filters)))

    @operation
    async def list_agent_approvals(
        self,
        *,
        status: Literal["pending", "approved", "denied", "expired"] | None = None,
        agent_id: str | None = None,
        page: int | None = None,
        limit: int | None = None,
    ) -> ApprovalPage:
        path = route("agent-approvals", status=status, agent_id=agent_id, page=page, limit=limit)
        return ApprovalPage(await self._api.request("GET", path))

    @operation
    async def get_agent_approval(self, approval_id: str) -> Approval:
        return Approval(await self._api.request("GET", route("agent-approvals", approval_id)))

    @operation
    async def resolve_agent_approval(
        self,
        approval_id: str,
        decision: Literal["approve", "deny"],
        decided_by: str | None = None,
        *,
        note: str | None = None,
        args: Mapping[str, Any] | None = None,
        revision: int | None = None,
    ) -> Approval:
        """`args` edits the call that is approved; a denial's `note` goes back to the model.

        One that needs more signatures stays `pending`. With the `revision` that the person saw,
        the decision is refused if someone has edited the call since.
        """
        path = route("agent-approvals", approval_id, decision)
        body = given(decided_by=decided_by, note=note, args=args, revision=revision)
        return Approval(await self._api.request("POST", path, body))

    @operation
    async def dispatch_approved(
        self, approval_id: str, dispatch: Dispatch, *, timeout_ms: float = 0
    ) -> Outcome:
        """Claims, runs and logs a call that was approved out of band, in whichever run."""
        approval = await self._api.request("GET", route("agent-approvals", approval_id))
        session = Session(self._api, RunState(approval["run_id"]))
        return await dispatch_approval(session, approval, dispatch, timeout_ms)

    @operation
    async def replay_agent_run(
        self,
        run_id: str,
        *,
        tools: Sequence[Mapping[str, Any]] = (),
        agent_id: str | None = None,
        policies: Sequence[SharedPolicy] | None = None,
        bundle: str | None = None,
        against: Literal["rules", "record"] | None = None,
    ) -> Replay:
        """Judges the run's calls again, with `tools` as patches to the agent's."""
        body = given(
            tools=tools, agent_id=agent_id, policies=policies, bundle=bundle, against=against
        )
        path = route("agent-runs", run_id, "replay")
        return Replay(await self._api.request("POST", path, body, wait=SLOW_SECONDS))

    @operation
    async def list_agent_replays(self, run_id: str) -> list[Replay]:
        answer = await self._api.request("GET", route("agent-runs", run_id, "replays"))
        return Replay.each(answer["replays"])

    @operation
    async def get_agent_replay(self, replay_id: str) -> Replay:
        return Replay(await self._api.request("GET", route("agent-replays", replay_id)))

    @operation
    async def list_audit_entries(self, /, **filters: str | int | datetime | None) -> AuditPage:
        """Who changed what, newest first. Needs an `admin` key.

        By `action`, `by`, `agent_id`, `target`, `since` and `until`. `page` and `limit` page it.
        """
        return AuditPage(await self._api.request("GET", route("audit", **filters)))

    @operation
    async def execute(
        self,
        prompt: str,
        *,
        schema_id: str,
        provider: str,
        model: str,
        user_id: str | None = None,
        run_id: str | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> Execution:
        """Asks a model for output that fits a schema. A fallback or failure does not raise."""
        body = given(schema_id=schema_id, provider=provider, model=model, user_id=user_id)
        body |= given(prompt=prompt, run_id=run_id, options=options)
        wait = _patience(options)
        return Execution(await self._api.request("POST", "/execute", body, wait=wait))

    @operation
    async def execute_batch(self, /, prompts: Sequence[str], **request: Any) -> ExecutionBatch:
        """Takes the keywords of `execute`."""
        body, wait = given(prompts=prompts, **request), _patience(request.get("options"))
        answer = await self._api.request("POST", "/execute-batch", body, wait=wait * len(prompts))
        return ExecutionBatch(answer)

    @operation
    async def request(self, method: str, path: str, body: Any = None) -> Any:
        """Any other route, with the same key, retries and errors. No content reads as `{}`."""
        if not path.startswith("/"):
            raise ValueError("`path` must start with /")
        return await self._api.exchange(method.upper(), path, body, read_any)

    @operation
    async def flush(self) -> None:
        """Sends the steps that were kept while the server was away, or raises."""
        await self._flush()

    async def _flush(self) -> None:
        refused = None
        for run_id in {run_id for run_id, _ in self._api.link.backlog.copy().values()}:
            try:
                await flush(Session(self._api, RunState(run_id)))
            except ApiError as error:
                refused = error  # A deleted run must not hold back the others.
        if refused:
            raise refused

    async def _close(self) -> None:
        try:
            await self._flush()
        except CheckreinError as error:
            logger.error("%d steps were never logged: %s", len(self._api.link.backlog), error)
        self._api.link.blocking.close()


def _patience(options: Mapping[str, Any] | None) -> float:
    return float((options or {}).get("timeout_seconds") or SLOW_SECONDS)


class Checkrein(BaseClient[Run], Blocking):
    """The blocking client."""

    def _handle(self, session: Session) -> Run:
        return Run(session)

    @property
    def agents(self) -> Agents:
        return Agents(self._api)

    @property
    def channels(self) -> Channels:
        return Channels(self._api)

    @property
    def deliveries(self) -> Deliveries:
        return Deliveries(self._api)

    @property
    def keys(self) -> Keys:
        return Keys(self._api)

    @property
    def schemas(self) -> Schemas:
        return Schemas(self._api)

    def stream(self, agent_id: str | None = None) -> Generator[Event]:
        """Live events, starting with `connected`. Raises `StreamClosed` when the feed ends."""
        return _stream.events(self._api.link, agent_id)

    def close(self) -> None:
        finish(self._close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncCheckrein(BaseClient[AsyncRun], Awaiting):
    """The asyncio client."""

    def _handle(self, session: Session) -> AsyncRun:
        return AsyncRun(session)

    @property
    def agents(self) -> AsyncAgents:
        return AsyncAgents(self._api)

    @property
    def channels(self) -> AsyncChannels:
        return AsyncChannels(self._api)

    @property
    def deliveries(self) -> AsyncDeliveries:
        return AsyncDeliveries(self._api)

    @property
    def keys(self) -> AsyncKeys:
        return AsyncKeys(self._api)

    @property
    def schemas(self) -> AsyncSchemas:
        return AsyncSchemas(self._api)

    def stream(self, agent_id: str | None = None) -> AsyncGenerator[Event]:
        """Live events, starting with `connected`. Raises `StreamClosed` when the feed ends."""
        return _stream.async_events(self._api.link, agent_id)

    async def close(self) -> None:
        transport = self._api.link.awaiting
        await transport.settle()
        await self._close()
        await transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
