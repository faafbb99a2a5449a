"""LangChain's `create_agent`, and LangGraph's `ToolNode`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from .._dispatch import Framed, GuardOptions, call_one, checked
from .._metering import Meter, Used, field, inclusive_usage
from .._modes import finish
from ..config import Hold
from ..outcome import Outcome
from ..run import BaseRun, current_run

if TYPE_CHECKING:
    from typing_extensions import Unpack

Result = ToolMessage | Command[Any]


class CheckreinMiddleware(AgentMiddleware[Any, Any]):
    """Guards every tool and logs every turn. List it last, so it sees each call as it will run.

    After a halt, the agent raises `RunStopped` before it calls the model again.
    """

    def __init__(
        self,
        run: BaseRun | None = None,
        *,
        log_turns: bool = True,
        reserve: Hold | None = None,
        model: str | None = None,
        **options: Unpack[GuardOptions],
    ) -> None:
        super().__init__()
        self._run, self._options = run, checked(options)
        self._meter = Meter(log_turns, reserve, model)

    def _handle(self) -> BaseRun:
        return self._run or current_run()

    def before_model(self, state: Any, runtime: Any) -> None:
        # Here no other middleware can take the error for the model's, and retry or hide it.
        self._handle().raise_if_halted()

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> Any:
        return finish(self._turn(self._handle().as_sync(), request.model, lambda: handler(request)))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> Any:
        return await self._turn(self._handle().as_async(), request.model, lambda: handler(request))

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Result]
    ) -> Result:
        run = self._handle().as_sync()
        return finish(self._guard(run, request, lambda edited: _framed(handler(edited))))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Result]]
    ) -> Result:
        async def handle(edited: ToolCallRequest) -> Framed:
            return _framed(await handler(edited))

        return await self._guard(self._handle().as_async(), request, handle)

    def chat_model(self, model: Runnable[Any, Any]) -> Runnable[Any, Any]:
        """The model, with its tools already bound, logging its turns in a graph of your own."""

        def invoke(messages: Any, config: RunnableConfig) -> Any:
            run = self._handle().as_sync()
            return finish(self._turn(run, model, lambda: model.invoke(messages, config)))

        async def ainvoke(messages: Any, config: RunnableConfig) -> Any:
            run = self._handle().as_async()
            return await self._turn(run, model, lambda: model.ainvoke(messages, config))

        return RunnableLambda(invoke, ainvoke)

    def tool_node(self, tools: Sequence[Any], **settings: Any) -> Runnable[Any, Any]:
        """A guarded `ToolNode` for a graph of your own. It raises `RunStopped` after a halt."""

        # Outside the node, which may be set to turn every error into a message.
        def stop_if_halted(update: Any) -> Any:
            self._handle().raise_if_halted()
            return update

        node = ToolNode(
            tools,
            wrap_tool_call=self.wrap_tool_call,
            awrap_tool_call=self.awrap_tool_call,
            **settings,
        )
        return node | RunnableLambda(stop_if_halted)

    async def _turn(self, run: BaseRun, model: Any, call: Callable[[], Any]) -> Any:
        session = run._session
        begun = await self._meter.begin(session)
        try:
            reply = await session.api.transport.resolve(call())
        except Exception as error:
            # Output that fails its schema has still been paid for.
            if message := getattr(error, "ai_message", None):
                await self._meter.end(session, _used(message, model), begun)
            raise
        parts = reply.result if isinstance(reply, ModelResponse) else [reply, field(reply, "raw")]
        message = next((part for part in parts if isinstance(part, AIMessage)), None)
        await self._meter.end(session, _used(message, model), begun)
        return reply

    async def _guard(
        self, run: BaseRun, request: ToolCallRequest, handle: Callable[[ToolCallRequest], Any]
    ) -> Result:
        call = request.tool_call

        def invoke(cleared: Outcome) -> Any:
            edited = request.override(tool_call={**call, "args": cleared.args})
            return handle(edited if cleared.edited else request)

        proposal = call["name"], call["args"]
        outcome = await call_one(run._session, proposal, invoke, self._options)
        if not outcome.ran:
            return ToolMessage(
                outcome.text, tool_call_id=call["id"], name=call["name"], status="error"
            )
        if outcome.error is not None:
            raise outcome.error
        result: Result = outcome.result
        if outcome.guidance:
            _add_notice(result, call["id"], outcome.guidance)
        return result


def _used(message: AIMessage | None, model: Any) -> Used:
    names = "model_name", "model", "model_id"
    name = field(field(message, "response_metadata"), *names) or field(model, *names)
    name = name if isinstance(name, str) else None
    counts = field(message, "usage_metadata") or {}
    if counts.get("total_cost") == 0:  # From LangChain's own cache, with the first call's counts.
        return Used(name, {"input_tokens": 0, "output_tokens": 0}, fields={"cost_usd": 0})

    def detail(side: str, *endings: str) -> int:
        # OpenAI's keys may begin with a service tier, such as `flex_cache_read`.
        details = counts.get(f"{side}_token_details") or {}
        return sum(count or 0 for key, count in details.items() if key.endswith(endings))

    # Anthropic's writes are listed by lifetime, in place of their sum or beside it.
    by_lifetime = detail("input", "ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens")
    usage = inclusive_usage(
        counts.get("input_tokens") or 0,
        counts.get("output_tokens") or 0,
        total=counts.get("total_tokens") or 0,
        cached=detail("input", "cache_read"),
        cache_write=max(detail("input", "cache_creation"), by_lifetime),
        reasoning=detail("output", "reasoning"),
    )
    return Used(name, usage)


def _framed(result: Result) -> Framed:
    if not isinstance(result, ToolMessage):
        return Framed(result, result)
    if result.status == "error":
        return Framed(result, None, error=result.content)
    return Framed(result, result.content)


def _add_notice(part: Any, call_id: str | None, notice: str) -> None:
    """Finds the call's message, which a `Command` holds somewhere in its update."""
    if isinstance(part, ToolMessage) and part.tool_call_id == call_id:
        if isinstance(part.content, str):
            part.content = f"{notice}\n\n{part.content}"
        else:
            part.content = [{"type": "text", "text": notice}, *part.content]
    elif isinstance(part, Command):
        _add_notice(part.update, call_id, notice)
    elif isinstance(part, dict | list):
        for inner in part.values() if isinstance(part, dict) else part:
            _add_notice(inner, call_id, notice)
