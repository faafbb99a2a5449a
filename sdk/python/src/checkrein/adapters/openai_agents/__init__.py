"""OpenAI Agents."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import ref

from agents import Agent, Handoff, Model, RunContextWrapper, Tool, handoff
from agents.run import AgentRunner
from agents.run_internal import run_loop

from ..._dispatch import GuardOptions, checked
from ..._intercept import intercept, setting
from ..._metering import Meter
from ...errors import ToolRefused
from ...outcome import Outcome
from ...run import BaseRun
from .._guard import AdapterOptions, Guard
from ._model import MeteredModel
from ._tools import ToolGuard

if TYPE_CHECKING:
    from typing_extensions import Unpack

A = TypeVar("A", bound=Agent[Any])


def guard_agent(agent: A, run: BaseRun | None = None, **options: Unpack[AdapterOptions]) -> A:
    """A copy of the agent that guards its tools and meters its model.

    So does each agent that it hands off to, or that runs inside it. After a halt, `Runner.run`
    raises `RunStopped`.
    """
    guarded: A = _AgentGuard(Guard.of(run, options)).agent(agent)
    return guarded


def guard_tools(
    tools: Iterable[Tool], run: BaseRun | None = None, **options: Unpack[GuardOptions]
) -> list[Tool]:
    """Guarded copies of the tools. Unlike `guard_agent`, it cannot see the model's turns."""
    guard = _AgentGuard(Guard(run, Meter(log_turns=False), frozenset(), checked(options)))
    return [guard.tool(tool) for tool in tools]


#: The guard of the `Runner` call or of the tool that this task is in.
_enclosing: ContextVar[_AgentGuard | None] = ContextVar("checkrein_agents", default=None)


@dataclass
class _AgentGuard:
    guard: Guard
    #: Each copy, by the id of its original, which is kept so that the id is not used again.
    copies: dict[int, tuple[Any, Any]] = field(default_factory=dict)

    def nested(self) -> _AgentGuard:
        """For one run of an agent inside this one. What that copies is dropped with it."""
        # A `RunState` holds the agents of `as_tool`, which are copied already, and no others.
        return _AgentGuard(replace(self.guard.nested(), pauses=False), dict(self.copies))

    def agent(self, agent: Any) -> Any:
        if not isinstance(agent, Agent):
            raise TypeError(f"a {type(agent).__name__} cannot be guarded; use `guard_tools`")
        if _guard_of(agent):
            return agent
        if id(agent) not in self.copies:
            guarded = agent.clone()
            guarded.__class__ = self._subclass(type(agent))
            self.copies[id(agent)] = guarded, agent  # Handoffs may go in a circle.
            guarded.tools = [self.tool(each) for each in agent.tools]
            guarded.handoffs = [self.handoff(each) for each in agent.handoffs]
        return self.copies[id(agent)][0]

    def _subclass(self, kind: type[Agent[Any]]) -> type[Any]:
        """A class, since clones keep it, and the runner clones an agent to give it a sandbox."""

        async def get_all_tools(agent: Any, run_context: RunContextWrapper[Any]) -> list[Tool]:
            for capability in getattr(agent, "capabilities", ()):
                if capability.type == "memory" and capability.generate:
                    why = "runs agents of its own when the sandbox closes, so it cannot be guarded"
                    raise TypeError(f"`Memory` {why}; pass `generate=None`")
            # A clone may have been given handoffs of its own.
            if not all(map(_is_guarded, agent.handoffs)):
                agent.handoffs = [self.handoff(each) for each in agent.handoffs]
            # The runner expects a tool that has not changed to be the same object.
            known, tools = vars(agent).get("_checkrein_tools", {}), {}
            for tool in await kind.get_all_tools(agent, run_context):
                tools[id(tool)] = known.get(id(tool)) or (self.tool(tool), tool)
            vars(agent)["_checkrein_tools"] = tools
            return [guarded for guarded, _ in tools.values()]

        members = {"get_all_tools": get_all_tools, "_checkrein": self}
        return type(kind.__name__, (kind,), {**members, "__module__": kind.__module__})

    def tool(self, tool: Tool) -> Tool:
        guarded: Tool = ToolGuard(self.guard, lambda: setting(_enclosing, self)).wrap(tool)
        # A saved `RunState` finds an agent through its tool, and must not find the unguarded one.
        if guarded is not tool and (inner := getattr(tool, "_agent_instance", None)):
            vars(guarded)["_agent_instance"] = replace(self, guard=self.guard.nested()).agent(inner)
        return guarded

    def handoff(self, link: Any) -> Handoff[Any, Any]:
        original = link if isinstance(link, Handoff) else handoff(link)
        if _is_guarded(original):
            return original

        async def on_invoke_handoff(context: RunContextWrapper[Any], arguments: str) -> Any:
            tools, targets = ToolGuard(self.guard), []

            async def invoke(cleared: Outcome) -> str:
                targets.append(
                    await original.on_invoke_handoff(context, tools.json(cleared, arguments))
                )
                return original.get_transfer_message(targets[0])

            await tools.call(context, original.tool_name, arguments or {}, invoke)
            return self.target(targets[0])

        def on_error(context: RunContextWrapper[Any], error: Exception) -> Any:
            if isinstance(error, ToolRefused):
                return str(error)
            if original.failure_error_function is None:
                raise error
            return original.failure_error_function(context, error)

        vars(on_invoke_handoff)["checkrein_guarded"] = True
        wrapped = copy.copy(original)
        wrapped.on_invoke_handoff, wrapped.failure_error_function = on_invoke_handoff, on_error
        if target := original._agent_ref and original._agent_ref():
            wrapped._agent_ref = ref(self.agent(target))
        return wrapped

    def target(self, agent: Any) -> Any:
        """An agent that was made on the spot is copied for this once, and not remembered."""
        return replace(self, copies=dict(self.copies)).agent(agent)


def _is_guarded(link: Any) -> bool:
    return hasattr(getattr(link, "on_invoke_handoff", None), "checkrein_guarded")


def _guard_of(agent: Any) -> _AgentGuard | None:
    return getattr(agent, "_checkrein", None)


def _starting(agent: Any, input: Any = None, *rest: Any, **settings: Any) -> Any:
    if enclosing := _enclosing.get():
        return enclosing.nested().agent(agent)
    if own := _guard_of(agent):
        match input:
            case str(said) | [*_, {"role": "user", "content": said}]:
                own.guard.note_prompt(said)
    return agent


@intercept(AgentRunner, "run")
async def _run(run: Any, runner: Any, starting_agent: Any, *args: Any, **kwargs: Any) -> Any:
    agent = _starting(starting_agent, *args, **kwargs)
    with setting(_enclosing, _guard_of(agent)):
        return await run(runner, agent, *args, **kwargs)


@intercept(AgentRunner, "run_streamed")
def _run_streamed(run: Any, runner: Any, starting_agent: Any, *args: Any, **kwargs: Any) -> Any:
    agent = _starting(starting_agent, *args, **kwargs)
    with setting(_enclosing, _guard_of(agent)):
        return run(runner, agent, *args, **kwargs)


@intercept(run_loop, "get_model")
def _get_model(get_model: Any, agent: Any, run_config: Any) -> Any:
    """Only here is the model known, as a `RunConfig` may override the agent's."""
    model: Model = get_model(agent, run_config)
    guarded = _guard_of(agent)
    return MeteredModel(model, guarded.guard) if guarded else model
