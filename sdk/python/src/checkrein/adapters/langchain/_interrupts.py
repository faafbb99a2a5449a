"""Stopping a graph at a call that waits for a person."""

from __future__ import annotations

import asyncio
import copy
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from langgraph.func import task
from langgraph.prebuilt import ToolNode, tool_node
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.runtime import Runtime
from langgraph.types import _interrupt_id, interrupt

from ..._intercept import intercept
from ._scope import configurable

#: In a call's config: other calls share its task, and would run again when it is resumed.
_SHARES_TASK = "__checkrein_shares_task"


def require_checkpointer() -> None:
    if not configurable().get("__pregel_checkpointer"):
        raise TypeError("`on_escalate='pause'` needs a graph with a `checkpointer` to resume from")


def can_pause(request: ToolCallRequest) -> bool:
    config = request.runtime.config.get("configurable") or {}
    return bool(config.get("__pregel_checkpointer")) and not config.get(_SHARES_TASK)


def interruption(value: dict[str, Any]) -> GraphInterrupt:
    try:
        while True:
            interrupt(value)  # It returns for as long as there are answers, and none decides.
    except GraphInterrupt as signal:
        return signal


def drop_answer() -> None:
    """A `Command(resume=...)` was for the guard's interrupt, and must not answer the tool's own."""
    config = configurable()
    pad = config["__pregel_scratchpad"]
    pad.get_null_resume(True)
    latest = _interrupt_id(config["checkpoint_ns"], len(pad.resume) - 1)
    if latest in (config.get("__pregel_resume_map") or ()):
        pad.resume.pop()


@intercept(tool_node, "_configs_for_tool_calls")
def _note_shared_task(configs_for: Any, config: Any, calls: list[Any]) -> Any:
    configs = configs_for(config, calls)
    for own in configs if len(calls) > 1 else ():
        own["configurable"] = {**own.get("configurable", {}), _SHARES_TASK: True}
    return configs


class PausingToolNode(ToolNode):
    """A resumed node runs from the top, so each call is a task, whose result the graph keeps."""

    def _func(self, input: Any, config: RunnableConfig, runtime: Runtime) -> Any:
        def run(node: ToolNode) -> Any:
            @task
            def tool_call() -> Any:
                return ToolNode._func(node, input, get_config(), runtime)

            return tool_call()

        nodes, kind = self._split(input)
        started = [run(node) for node in nodes]
        return self._combine_tool_outputs([each.result() for each in started], kind)

    async def _afunc(self, input: Any, config: RunnableConfig, runtime: Runtime) -> Any:
        def run(node: ToolNode) -> Any:
            @task
            async def tool_call() -> Any:
                return await ToolNode._afunc(node, input, get_config(), runtime)

            return tool_call()

        nodes, kind = self._split(input)
        return self._combine_tool_outputs(await asyncio.gather(*map(run, nodes)), kind)

    def _split(self, input: Any) -> tuple[list[ToolNode], Any]:
        """For each call, a node that sees only that call and gives its bare output."""
        require_checkpointer()
        calls, kind = self._parse_input(input)

        def only(call: Any) -> ToolNode:
            node = copy.copy(self)
            vars(node)["_parse_input"] = lambda _: ([call], kind)
            vars(node)["_combine_tool_outputs"] = lambda outputs, _: outputs[0]
            return node

        return [only(call) for call in calls], kind
