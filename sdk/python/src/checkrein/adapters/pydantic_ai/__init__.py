"""Pydantic AI."""

from __future__ import annotations

import copy
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic_ai import Agent, RunContext, ToolDefinition, _output
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ModelRetry, ToolFailed
from pydantic_ai.messages import ModelResponse, ToolCallPart, ToolReturn
from pydantic_ai.models import Model
from pydantic_ai.tool_manager import ToolManager

from ..._dispatch import Framed, Invoke, call_one
from ..._intercept import intercept, setting
from ..._json import field
from ..._pauses import Pausable
from ..._pausing import call_pausable
from ...outcome import Outcome
from ...run import BaseRun
from .._guard import AdapterOptions, Guard
from ._arguments import Arguments, plain
from ._model import RUN_ID, metered, read_response

if TYPE_CHECKING:
    from pydantic_ai.capabilities import WrapToolExecuteHandler
    from pydantic_ai.models import ModelRequestContext
    from typing_extensions import Self, Unpack

#: The guard of the tool or output function that this task is in.
_enclosing: ContextVar[Guard | None] = ContextVar("checkrein_pydantic_ai", default=None)
#: The tool calls that this task is in, each with a capability that must judge it.
_executing: ContextVar[tuple[tuple[ToolCallPart, CheckreinCapability], ...]] = ContextVar(
    "checkrein_pydantic_ai_calls", default=()
)
#: Native tools that only tell the provider about tools that the program runs.
_LOCAL_TOOLS = ("computer", "memory")


class CheckreinCapability(AbstractCapability[Any]):
    """Guards every tool and output function and meters every model, also those of subagents.

    After a halt, the agent raises `RunStopped` before its next request.
    """

    def __init__(self, run: BaseRun | None = None, **options: Unpack[AdapterOptions]) -> None:
        super().__init__()
        self._guard = Guard.of(run, options)
        #: Whether the attempt in progress has come through the meter.
        self._metered = False
        #: By the call's id.
        self._arguments: dict[str, Arguments] = {}

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        # A capability that retries a tool must come through the guard each time.
        return CapabilityOrdering(position="innermost")

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        if self._guard.meter.log_turns and not isinstance(ctx.model, Model):
            why = "a realtime session's turns cannot be metered"
            raise TypeError(f"{why}; to guard only its tools, pass `log_turns=False`")
        if self._guard.pauses and not isinstance(ctx.model, Model):
            raise TypeError("a realtime session cannot pause; use `on_escalate='wait'` or 'block'")
        own = copy.copy(self)
        own._arguments = {}
        return own

    async def before_run(self, ctx: RunContext[Any]) -> None:
        if not _enclosing.get():
            self._guard.note_prompt(ctx.prompt)

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        self._guard.handle().raise_if_halted()
        kinds = (tool.kind for tool in request_context.model_request_parameters.native_tools)
        hosted = (kind.removesuffix("_server") for kind in kinds if kind not in _LOCAL_TOOLS)
        self._guard.check_provider_tools(hosted)
        self._metered = False
        return request_context

    def get_wrapper_model(self, model: Model) -> Model:
        return metered(model, self._guard, lambda: setattr(self, "_metered", True))

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        session = self._guard.awaiting()
        if not self._metered and response.usage.has_values():
            # Another capability has sent it in its own way, as through a batch API.
            await self._guard.meter.log(session, read_response(response))
        if response.tool_calls:
            response.metadata = {**(response.metadata or {}), RUN_ID: session.run.id}
        return response

    async def before_tool_validate(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any
    ) -> Any:
        # As the innermost capability, it is the last before the validator and the first after.
        self._arguments[call.tool_call_id] = Arguments(copy.deepcopy(args) or {})
        return args

    async def on_tool_validate_error(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: Any,
        error: Exception,
    ) -> dict[str, Any]:
        self._arguments[call.tool_call_id] = Arguments()  # Another hook may make some up.
        raise error

    async def after_tool_validate(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
    ) -> dict[str, Any]:
        self._arguments.setdefault(call.tool_call_id, Arguments()).validated = plain(tool_def, args)
        if tool_def.kind == "external":
            # The program runs it after the agent has stopped, so it is judged as it is handed over.
            outcome = await _call(self._guard, call.tool_name, call.args or {}, _unedited)
            if outcome.status != "ok":
                raise ToolFailed(outcome.text)
        return args

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: WrapToolExecuteHandler,
    ) -> Any:
        with setting(_executing, (*_executing.get(), (call, self))):
            return await handler(args)

    async def _execute(
        self,
        ctx: RunContext[Any],
        call: ToolCallPart,
        tool: ToolDefinition,
        args: Any,
        execute: Any,
    ) -> Any:
        arguments = self._arguments.get(call.tool_call_id) or Arguments()

        async def invoke(cleared: Outcome) -> Framed:
            edit = replace(call, args=cleared.args)
            try:
                result = await execute(
                    await self._edited(ctx, edit, tool) if cleared.edited else args
                )
            except CallDeferred as deferred:
                return Framed(deferred, None)  # The tool has started work that ends elsewhere.
            return Framed(result, result.return_value if isinstance(result, ToolReturn) else result)

        said = (each for each in reversed(ctx.messages) if isinstance(each, ModelResponse))
        run_id = field(field(next(said, None), "metadata"), RUN_ID)
        pausable = Pausable(call.tool_call_id, ApprovalRequired, ctx.tool_call_approved, run_id)
        if self._guard.pauses:
            pausable.suspend = ApprovalRequired
        proposed = arguments.after_hooks(call, tool, args)
        outcome = await _call(self._guard, call.tool_name, proposed, invoke, pausable)
        if not outcome.ran:
            raise ToolFailed(outcome.text)
        if outcome.error is not None:
            raise outcome.error
        if isinstance(outcome.result, CallDeferred):
            raise outcome.result
        return (
            _with_notice(outcome.result, outcome.guidance) if outcome.guidance else outcome.result
        )

    async def _edited(self, ctx: RunContext[Any], edit: ToolCallPart, tool: ToolDefinition) -> Any:
        """Edited arguments as the tool's own types, past its own validators."""
        validated = ctx.tool_manager and await ctx.tool_manager.validate_tool_call(edit)
        if not validated or not validated.args_valid or (args := validated.validated_args) is None:
            raise ToolFailed("A person edited the arguments into ones that the tool does not take.")
        if self._arguments[edit.tool_call_id].after_hooks(edit, tool, args) != edit.args:
            raise ToolFailed("A person edited the arguments, and a hook would change them again.")
        return args

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: Any, output: Any, handler: Any
    ) -> Any:
        with setting(_enclosing, self._guard):
            return await handler(output)


async def _call(
    guard: Guard, name: str, args: Any, invoke: Invoke, pausable: Pausable | None = None
) -> Outcome:
    async def scoped(cleared: Outcome) -> Any:
        with setting(_enclosing, guard.nested()):
            return await invoke(cleared)

    if pausable:
        return await call_pausable(guard.awaiting(), (name, args), scoped, guard.options, pausable)
    return await call_one(guard.awaiting(), (name, args), scoped, guard.options)


async def _unedited(cleared: Outcome) -> None:
    if cleared.edited:
        raise ValueError(f"a person changed the arguments to {cleared.args}; call it with those")


async def _call_output(guard: Guard, function: Any, args: Any, invoke: Invoke) -> Any:
    name = field(function, "__name__") or field(field(function, "func"), "__name__")
    outcome = await _call(guard, name or type(function).__name__, args, invoke)
    if not outcome.ran:
        guard.handle().raise_if_halted()
        raise ModelRetry(outcome.text)
    if outcome.error is not None:
        raise outcome.error
    return outcome.result


@intercept(ToolManager, "_run_execution_lifecycle")
async def _tool(run_hooks: Any, manager: Any, hooks: Any, *rest: Any) -> Any:
    """A `before_tool_execute` hook runs inside the innermost wrapper, and may change the call."""
    ctx, call, tool, args, execute = rest
    for wrapped, capability in _executing.get():
        if wrapped is call:
            execute = partial(capability._execute, ctx, call, tool, execute=execute)
    return await run_hooks(manager, hooks, ctx, call, tool, args, execute)


@intercept(_output, "execute_output_function")
async def _output_function(execute: Any, schema: Any, *, args: Any, **kwargs: Any) -> Any:
    """No hook says which of a union's functions is called, or with what arguments."""
    if not (guard := _enclosing.get()):
        return await execute(schema, args=args, **kwargs)
    if kwargs["run_context"].partial_output:
        raise ModelRetry("The function is called once its arguments are complete.")

    def invoke(cleared: Outcome) -> Any:
        approved = schema.validator.validate_python(cleared.args) if cleared.edited else args
        return execute(schema, args=approved, **kwargs)

    # A function of one model takes that model's fields.
    proposed = args[schema.single_arg_name] if schema.single_arg_name else args
    return await _call_output(guard, schema.function, proposed, invoke)


@intercept(_output, "execute_choice_action")
async def _choice_action(execute: Any, action: Any) -> Any:
    if not (guard := _enclosing.get()):
        return await execute(action)
    return await _call_output(guard, action, {}, lambda _: execute(action))


@intercept(Agent, "iter")
def _iter(iterate: Any, agent: Agent[Any, Any], /, *args: Any, **kwargs: Any) -> Any:
    """An agent that runs inside a guarded tool is guarded too."""
    if guard := _enclosing.get():
        added = kwargs.get("capabilities") or ()
        present = list(added)
        agent.root_capability.apply(present.append)
        if not any(isinstance(each, CheckreinCapability) for each in present):
            own = CheckreinCapability()
            # Nothing saves the messages of an agent inside a tool, so it cannot pause.
            own._guard = replace(guard.nested(), pauses=False)
            kwargs["capabilities"] = [*added, own]
    return iterate(agent, *args, **kwargs)


def _with_notice(result: Any, notice: str) -> ToolReturn[Any]:
    if not isinstance(result, ToolReturn):
        return ToolReturn(result, content=notice)
    content = [result.content] if isinstance(result.content, str) else result.content or []
    return replace(result, content=[notice, *content])
