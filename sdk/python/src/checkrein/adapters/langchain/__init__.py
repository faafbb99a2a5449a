"""LangChain's `create_agent`, and LangGraph's `ToolNode`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest

from ..._intercept import setting
from ..._json import field
from ..._modes import finish
from ..._provider_tools import provider_tools
from ..._session import Session
from ...run import BaseRun
from .._guard import AdapterOptions, Guard
from ._interrupts import PausingToolNode, require_checkpointer
from ._models import read_message
from ._scope import RUN_ID, Scope, cover_graph, scope
from ._tools import Result, guard_call

if TYPE_CHECKING:
    from typing_extensions import Unpack


class CheckreinMiddleware(AgentMiddleware[Any, Any]):
    """Guards every tool and meters every model, also those of subagents and other middleware.

    After a halt, the agent raises `RunStopped` before it calls the model again.
    """

    def __init__(self, run: BaseRun | None = None, **options: Unpack[AdapterOptions]) -> None:
        super().__init__()
        self._guard = Guard.of(run, options)

    def before_agent(self, state: Any, runtime: Any) -> None:
        if self._guard.pauses:
            require_checkpointer()
        cover_graph(self._guard)
        said = next(reversed(state.get("messages") or ()), None)
        if isinstance(said, HumanMessage) and not scope.get():
            self._guard.note_prompt(said.content)

    def before_model(self, state: Any, runtime: Any) -> None:
        # Here no other middleware can take the error for the model's, and retry or hide it.
        self._guard.handle().raise_if_halted()
        cover_graph(self._guard)

    def after_agent(self, state: Any, runtime: Any) -> None:
        # An earlier middleware may have turned a halt during the call into a final answer.
        said = state["messages"][-1]
        if isinstance(said, AIMessage) and RUN_ID not in said.response_metadata:
            self._guard.handle().raise_if_halted()

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> Any:
        self._guard.check_provider_tools(provider_tools({"tools": request.tools}))
        return finish(self._turn(self._guard.blocking(), lambda: handler(request)))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> Any:
        self._guard.check_provider_tools(provider_tools({"tools": request.tools}))
        return await self._turn(self._guard.awaiting(), lambda: handler(request))

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]
    ) -> Result:
        return finish(guard_call(self._guard, self._guard.blocking(), request, handler))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Result:
        return await guard_call(self._guard, self._guard.awaiting(), request, handler)

    def chat_model(self, model: Runnable[Any, Any]) -> Runnable[Any, Any]:
        """The model, with its tools already bound, metered in a graph of your own."""

        def invoke(messages: Any, config: RunnableConfig) -> Any:
            return finish(
                self._turn(self._guard.blocking(), lambda: model.invoke(messages, config))
            )

        async def ainvoke(messages: Any, config: RunnableConfig) -> Any:
            return await self._turn(self._guard.awaiting(), lambda: model.ainvoke(messages, config))

        return RunnableLambda(invoke, ainvoke)

    def tool_node(self, tools: Sequence[Any], **settings: Any) -> Runnable[Any, Any]:
        """A guarded `ToolNode` for a graph of your own. It raises `RunStopped` after a halt."""

        # Outside the node, which may be set to turn every error into a message.
        def stop_if_halted(update: Any) -> Any:
            self._guard.handle().raise_if_halted()
            return update

        node = (PausingToolNode if self._guard.pauses else ToolNode)(
            tools,
            wrap_tool_call=self.wrap_tool_call,
            awrap_tool_call=self.awrap_tool_call,
            **settings,
        )
        return node | RunnableLambda(stop_if_halted)

    async def _turn(self, session: Session, call: Callable[[], Any]) -> Any:
        session.run.raise_if_halted()
        own = Scope(self._guard)
        with setting(scope, own):
            reply = await session.api.transport.resolve(call())
        parts = reply.result if isinstance(reply, ModelResponse) else [reply, field(reply, "raw")]
        message = next((part for part in parts if isinstance(part, AIMessage)), None)
        if not own.metered:
            # It was no chat model of LangChain's, so its cost is known only now.
            await self._guard.meter.log(session, read_message(message))
        elif not own.answered:
            session.run.raise_if_halted()  # A later middleware has made an answer of the error.
        if message:
            message.response_metadata[RUN_ID] = session.run.id
        return reply
