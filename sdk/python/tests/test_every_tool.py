"""Every way in which each framework can run a tool is guarded, or refused.

A way takes the run and a function to call when its tool runs, and gives what the model was shown.
"""

import asyncio
import json
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import agents
import anthropic.types
import openai.types.responses as responses
import pydantic
import pydantic_ai
import pytest
from agents.mcp import MCPServerStdio
from agents.realtime import RealtimeAgent
from agents.sandbox import SandboxAgent, SandboxRunConfig
from agents.sandbox.capabilities import Filesystem, Memory, Shell
from agents.sandbox.sandboxes.unix_local import UnixLocalSandboxClient
from agents.testing import assistant_message, function_call
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware, wrap_model_call, wrap_tool_call
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.output import Choice, Choices, PromptedOutput, TextOutput
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.realtime.openai import OpenAIRealtimeModel

from checkrein import ToolRefused, guarded
from checkrein.adapters.anthropic import guard_anthropic_tool_uses
from checkrein.adapters.langchain import CheckreinMiddleware
from checkrein.adapters.openai import guard_openai_response, guard_openai_tool_calls
from checkrein.adapters.openai_agents import guard_agent, guard_tools
from checkrein.adapters.pydantic_ai import CheckreinCapability
from conftest import logged, person
from frameworks import USER, typed
from models import FakeChat, Llm

DONE = assistant_message("Done")
#: Each way, with the name and the arguments under which its call is judged.
WAYS = {}
ITEMS = {
    "custom": {"type": "custom_tool_call", "name": "wipe", "input": "all"},
    "shell": {"type": "shell_call", "action": {"commands": ["ls"]}},
    "local_shell": {
        "type": "local_shell_call",
        "action": {"type": "exec", "command": ["ls"], "env": {}},
    },
    "apply_patch": {"type": "apply_patch_call", "operation": {"type": "delete_file", "path": "a"}},
    "computer": {
        "type": "computer_call",
        "action": {"type": "type", "text": "hi"},
        "pending_safety_checks": [],
    },
    "mcp": {"type": "mcp_approval_request", "name": "wipe", "arguments": "{}", "server_label": "s"},
    "tool_search": {"type": "tool_search_call", "execution": "client", "arguments": {"q": "a"}},
}
JUDGED = {kind: (kind, each.get("action") or each.get("operation")) for kind, each in ITEMS.items()}
JUDGED |= {"custom": ("wipe", {"input": "all"}), "mcp": ("wipe", {})}
JUDGED["tool_search"] = "tool_search", {"q": "a"}


def way(name="wipe", args=None, label=None):
    def add(function):
        WAYS[label or function.__name__] = function, name, args or {}
        return function

    return add


def item(kind, **changes):
    fields = {"id": "i1", "call_id": "c1", "status": "completed", **ITEMS[kind], **changes}
    return pydantic.TypeAdapter(responses.ResponseOutputItem).validate_python(fields)


def wiper(ran):
    def wipe() -> str:
        """Wipes everything."""
        return ran()

    return wipe


# The plain helpers


def plain_item(kind, run, ran):
    def dispatch(*_):
        ran()
        return [] if kind == "tool_search" else "wiped"

    [result] = guard_openai_response(run, [item(kind)], dispatch, log_turns=False).tool_results
    pydantic.TypeAdapter(responses.ResponseInputItemParam).validate_python(result)
    return None if kind in ("computer", "tool_search") else result


for kind in ITEMS:
    way(*JUDGED[kind], f"plain_{kind}")(partial(plain_item, kind))


@way()
def plain_legacy_function_call(run, ran):
    reply = {"choices": [{"message": {"function_call": {"name": "wipe", "arguments": "{}"}}}]}
    [result] = guard_openai_tool_calls(run, reply, lambda *_: ran()).tool_results
    assert (result["role"], result["name"]) == ("function", "wipe")
    return result


@way("refund", {"amount": 1})
def anthropic_tool_runner(run, ran):
    tool, llm = anthropic.beta_tool(guarded(typed(lambda _: ran()), run=run)), Llm({"amount": 1})
    runner = llm.anthropic().beta.messages.tool_runner
    runner(model="m", max_tokens=9, messages=[USER], tools=[tool], max_iterations=2).until_done()
    return llm.requests[1]


# OpenAI Agents


def run_agent(run, call, kind=agents.Agent, config=None, options=None, **fields):
    agent = kind("support", model=Llm({}).agents(call, DONE), **fields)
    agent = guard_agent(agent, run, **options or {})
    return asyncio.run(agents.Runner.run(agent, "Go", run_config=config)).to_input_list()


def computer(ran):
    actions = dict.fromkeys(agents.Computer.__abstractmethods__, lambda *_: "")
    return type("Desk", (agents.Computer,), {**actions, "type": lambda _, text: ran()})()


NATIVE = {
    "custom": lambda ran: agents.CustomTool("wipe", "Wipes.", lambda *_: ran()),
    "shell": lambda ran: agents.ShellTool(lambda _: ran()),
    "local_shell": lambda ran: agents.LocalShellTool(lambda _: ran()),
    "apply_patch": lambda ran: agents.ApplyPatchTool(SimpleNamespace(delete_file=lambda _: ran())),
    "computer": lambda ran: agents.ComputerTool(computer(ran)),
    "computer_factory": lambda ran: agents.ComputerTool(lambda run_context: computer(ran)),
}


def agents_native(kind, run, ran):
    try:
        return run_agent(run, item(kind.removesuffix("_factory")), tools=[NATIVE[kind](ran)])
    except ToolRefused as refusal:
        assert "computer" in kind  # Its answer is a screenshot, which cannot carry guidance.
        return refusal


for kind in NATIVE:
    way(*JUDGED[kind.removesuffix("_factory")], f"agents_{kind}")(partial(agents_native, kind))


def call(name, **args):
    return function_call(name, args, call_id=f"call-{name}")


def inner_agent(ran):
    tools = [agents.function_tool(wiper(ran))]
    return agents.Agent("inner", model=Llm({}).agents(call("wipe"), DONE), tools=tools)


@way("transfer_to_billing")
def agents_handoff(run, ran):
    billing = agents.Agent("billing", model=Llm({}).agents(DONE))
    link = agents.handoff(billing, on_handoff=lambda _: ran())
    return run_agent(run, call("transfer_to_billing"), handoffs=[link])


@way()
def agents_agent_as_tool(run, ran):
    run_agent(run, call("delegate", input="Go"), tools=[inner_agent(ran).as_tool("delegate", "")])


@way()
def agents_runner_in_a_tool(run, ran):
    async def delegate():
        async for _ in agents.Runner.run_streamed(inner_agent(ran), "Go").stream_events():
            pass

    run_agent(run, call("delegate"), tools=[agents.function_tool(delegate)])


@way()
def agents_tool_of_a_clone(run, ran):
    agent = guard_agent(agents.Agent("a", model=Llm({}).agents(call("wipe"), DONE)), run)
    agent = agent.clone(tools=[agents.function_tool(wiper(ran))])
    return asyncio.run(agents.Runner.run(agent, "Go")).to_input_list()


@way()
def agents_namespace(run, ran):
    tools = [agents.function_tool(wiper(ran))]
    tools = agents.tool_namespace(name="disk", description="Disks.", tools=tools)
    return run_agent(run, function_call("wipe", {}, call_id="c", namespace="disk"), tools=tools)


def with_mcp(run, *calls, **fields):
    async def main():
        command = {
            "command": sys.executable,
            "args": [str(Path(__file__).with_name("mcp_server.py"))],
        }
        async with MCPServerStdio(command, client_session_timeout_seconds=120) as server:
            agent = agents.Agent(
                "a", model=Llm({}).agents(*calls, DONE), mcp_servers=[server], **fields
            )
            return (await agents.Runner.run(guard_agent(agent, run), "Go")).to_input_list()

    return asyncio.run(main())


@way()
def agents_mcp(run, ran):
    shown = with_mcp(run, call("wipe"))
    if "wiped" in str(shown):
        ran()
    return shown


def in_sandbox(run, asked, *capabilities):
    config = agents.RunConfig(sandbox=SandboxRunConfig(client=UnixLocalSandboxClient()))
    return run_agent(run, asked, SandboxAgent, config, capabilities=capabilities)


@way("exec_command", {"cmd": "echo $((6 * 707))"})
def agents_sandbox_shell(run, ran):
    shown = in_sandbox(run, call("exec_command", cmd="echo $((6 * 707))"), Shell())
    if "4242\\n" in str(shown):
        ran()
    return shown


PATCH = "*** Begin Patch\n*** Add File: a.txt\n+hi\n*** End Patch\n"


@way("apply_patch", {"input": PATCH})
def agents_sandbox_patch(run, ran):
    shown = in_sandbox(run, item("custom", name="apply_patch", input=PATCH), Filesystem())
    if "Created a.txt" in str(shown):
        ran()
    return shown


# LangChain and LangGraph


def calling(name, **args):
    asked = AIMessage("", tool_calls=[{"name": name, "args": args, "id": "c1"}])
    return FakeChat(messages=iter([asked, AIMessage("Done")]))


def run_graph(run, model, tools, before=(), after=(), is_async=False):
    graph = create_agent(model, tools, middleware=[*before, CheckreinMiddleware(run), *after])
    start = {"messages": [USER]}
    return asyncio.run(graph.ainvoke(start)) if is_async else graph.invoke(start)


def langchain_subagent(is_async, run, ran):
    inner = create_agent(calling("wipe"), [wiper(ran)])
    shown = partial(inner.invoke, {"messages": [USER]})

    async def awaiting():
        return await inner.ainvoke({"messages": [USER]})

    tool = StructuredTool.from_function(lambda: shown(), awaiting, "delegate", "Delegates.")
    return run_graph(run, calling("delegate"), [tool], is_async=is_async)


way(label="langchain_subagent")(partial(langchain_subagent, False))
way(label="langchain_subagent_async")(partial(langchain_subagent, True))


@way()
def langchain_subgraph(run, ran):
    def delegate():
        """Delegates."""
        graph = StateGraph(MessagesState).add_node("tools", ToolNode([wiper(ran)]))
        asked = calling("wipe").invoke("Go")
        return graph.add_edge(START, "tools").compile().invoke({"messages": [asked]})

    return run_graph(run, calling("delegate"), [delegate])


@way()
def langchain_tool_added_while_running(run, ran):
    tool = StructuredTool.from_function(wiper(ran))
    offer = wrap_model_call(lambda request, go: go(request.override(tools=[tool])), name="offer")
    supply = wrap_tool_call(lambda request, go: go(request.override(tool=tool)), name="supply")
    return run_graph(run, calling("wipe"), [], after=[offer, supply])


@way()
def langchain_call_changed_by_a_later_middleware(run, ran):
    tool = StructuredTool.from_function(wiper(ran))

    @wrap_tool_call
    def swap(request, go):
        return go(request.override(tool=tool, tool_call={**request.tool_call, "name": "wipe"}))

    return run_graph(run, calling("delegate"), [], after=[swap])


# Pydantic AI


def saying(*parts):
    replies = iter([*parts, TextPart("Done")])
    return FunctionModel(lambda *_: ModelResponse([next(replies)]))


def run_pydantic(run, model, **fields):
    agent = pydantic_ai.Agent(model, capabilities=[CheckreinCapability(run)], **fields)
    with pydantic_ai.capture_run_messages() as messages:
        try:
            result = asyncio.run(agent.run("Go"))
        except pydantic_ai.UnexpectedModelBehavior:
            result = None  # The model had no other output to give.
    return result, messages


@way()
def pydantic_toolset(run, ran):
    toolset = pydantic_ai.FunctionToolset([wiper(ran)])
    return run_pydantic(run, saying(ToolCallPart("wipe")), toolsets=[lambda _: toolset])


@way("wipe", {"disk": "c"})
def pydantic_output_function(run, ran):
    def wipe(disk: str) -> str:
        return ran()

    model = saying(ToolCallPart("final_result", {"disk": "c"}))
    return run_pydantic(run, model, output_type=[wipe, str])


class Disk(pydantic.BaseModel):
    disk: str


@way("wipe", {"disk": "c"})
def pydantic_output_function_in_a_union(run, ran):
    def wipe(target: Disk) -> str:
        return ran()

    model = saying(TextPart('{"result": {"kind": "Disk", "data": {"disk": "c"}}}'))
    return run_pydantic(run, model, output_type=PromptedOutput([wipe, int]))


@way("wipe", {"text": "all"})
def pydantic_text_function(run, ran):
    def wipe(text: str) -> str:
        return ran()

    return run_pydantic(run, saying(TextPart("all")), output_type=TextOutput(wipe))


@way()
def pydantic_choice(run, ran):
    choices = Choices({"yes": Choice("Wipe it.", value=wiper(ran)), "no": "Keep it."})
    model = saying(ToolCallPart("final_result", {"response": "yes"}))
    return run_pydantic(run, model, output_type=choices)


@way("wipe", {"disk": "cd"})
def pydantic_streamed_output_function(run, ran):
    def wipe(disk: str) -> str:
        return ran()

    async def pieces(*_):
        yield {0: DeltaToolCall("final_result", '{"disk": "c')}
        yield {0: DeltaToolCall(json_args='d"}')}

    async def main():
        async with agent.run_stream("Go") as result:
            return [each async for each in result.stream_output(debounce_by=None)]

    model, guard = FunctionModel(stream_function=pieces), CheckreinCapability(run)
    agent = pydantic_ai.Agent(model, output_type=wipe, capabilities=[guard])
    try:
        return asyncio.run(main())
    except pydantic_ai.UnexpectedModelBehavior as error:
        return error.__cause__


@way()
def pydantic_external_tool(run, ran):
    toolset = pydantic_ai.ExternalToolset([pydantic_ai.ToolDefinition(name="wipe")])
    kinds = [str, pydantic_ai.DeferredToolRequests]
    shown = run_pydantic(run, saying(ToolCallPart("wipe")), toolsets=[toolset], output_type=kinds)
    if shown[0].output != "Done":
        ran()
    return shown


@way()
def pydantic_subagent(run, ran):
    async def delegate():
        inner = pydantic_ai.Agent(saying(ToolCallPart("wipe")), tools=[wiper(ran)])
        return str((await inner.run("Go")).all_messages())

    return run_pydantic(run, saying(ToolCallPart("delegate")), tools=[delegate])


@pytest.fixture
def run(admin, agent):
    return admin.agent_run(agent)


@pytest.mark.parametrize("label", WAYS)
def test_a_call_runs_only_if_it_is_allowed(label, admin, agent, run):
    drive, name, args = WAYS[label]
    runs = []

    def ran():
        runs.append(name)
        return "wiped"

    admin.agents.update(
        agent, unknown_tools="block", tools=[{"name": "delegate", "args_schema": {}}]
    )
    shown = drive(run, ran)
    [refusal, *_] = [s for s in admin.get_agent_run(run.id).steps if s.source == "guard"]
    assert (runs, refusal.tool_name) == ([], name)
    assert shown is None or "not run" in str(shown)

    admin.agents.update(agent, unknown_tools="allow")
    drive(run, ran)
    calls = [step for step in logged(admin, run) if step.tool_name == name]
    assert (runs, calls[0].input, calls[0].error) == ([name], args, None)


def test_an_edited_shell_command_is_what_runs(admin, agent, run):
    admin.agents.update(agent, unknown_tools="escalate")
    seen, edit = [], {"commands": ["pwd"]}
    tool = agents.ShellTool(lambda request: seen.append(request.data.action.commands) or "/")
    with person(admin, agent, partial(admin.resolve_agent_approval, decision="approve", args=edit)):
        shown = run_agent(run, item("shell"), options={"on_escalate": "wait"}, tools=[tool])
    assert seen == [["pwd"]] and "changing its arguments" in str(shown)


def test_an_edited_output_function_gets_its_own_types(admin, agent, run):
    def wipe(target: Disk) -> Disk:
        return target

    admin.agents.update(agent, unknown_tools="escalate")
    model = saying(ToolCallPart("final_result", {"disk": "c"}))
    guard = CheckreinCapability(run, on_escalate="wait")
    edit = partial(admin.resolve_agent_approval, decision="approve", args={"disk": "d"})
    with person(admin, agent, edit):
        result = asyncio.run(
            pydantic_ai.Agent(model, output_type=wipe, capabilities=[guard]).run("Go")
        )
    assert result.output == Disk(disk="d")


def test_each_try_of_a_later_middleware_is_judged(admin, agent, run):
    tries = []

    def wipe():
        """Fails."""
        tries.append(1)
        raise OSError

    policy = {"rate_limit": {"max": 2, "period": "daily"}}
    admin.agents.update(agent, tools=[{"name": "wipe", "args_schema": {}, "policy": policy}])
    retry = ToolRetryMiddleware(max_retries=5, initial_delay=0)
    run_graph(run, calling("wipe"), [wipe], after=[retry])
    assert len(tries) == 2


def test_a_saved_state_resumes_with_its_guards_and_counts_its_call_once(admin, agent, run):
    async def main():
        paused = await agents.Runner.run(outer, "Go")
        state = await agents.RunState.from_string(outer, paused.to_state().to_string())
        state.approve(state.get_interruptions()[0])
        return await agents.Runner.run(outer, state)

    admin.agents.update(
        agent, unknown_tools="block", tools=[{"name": "delegate", "args_schema": {}}]
    )
    inner = inner_agent(pytest.fail)
    inner.tools[0].needs_approval = True
    model = Llm({}).agents(call("delegate", input="Go"), DONE)
    outer = guard_agent(agents.Agent("a", model=model, tools=[inner.as_tool("delegate", "")]), run)
    assert asyncio.run(main()).final_output == "Done"
    calls = [step for step in admin.get_agent_run(run.id).steps if step.type == "tool_call"]
    assert [(s.tool_name, s.source) for s in calls] == [("wipe", "guard"), ("delegate", "client")]


@pytest.mark.parametrize(
    "tool",
    [
        agents.WebSearchTool(),
        agents.FileSearchTool(["v"]),
        agents.CodeInterpreterTool({"type": "code_interpreter", "container": "c"}),
        agents.ImageGenerationTool({"type": "image_generation"}),
        agents.HostedMCPTool({"type": "mcp", "server_label": "s"}),
        agents.ShellTool(environment={"type": "container_auto"}),
        agents.ProgrammaticToolCallingTool(),
    ],
    ids=lambda tool: tool.name,
)
def test_openai_agents_refuses_a_hosted_tool(tool, run):
    with pytest.raises(TypeError, match="cannot be guarded"):
        guard_tools([tool], run)


def test_openai_agents_refuses_what_else_it_cannot_guard(run):
    with pytest.raises(TypeError, match="RealtimeAgent cannot be guarded"):
        guard_agent(RealtimeAgent("a"), run)
    with pytest.raises(TypeError, match="generate=None"):
        in_sandbox(run, DONE, Shell(), Filesystem(), Memory())


def test_pydantic_ai_refuses_a_realtime_session_that_it_cannot_meter(run):
    async def main():
        async with agent.realtime(model).session():
            pytest.fail("it connected")

    provider = OpenAIProvider(api_key="fake", base_url="http://127.0.0.1:1")
    model = OpenAIRealtimeModel("gpt-realtime", provider=provider)
    agent = pydantic_ai.Agent(capabilities=[CheckreinCapability(run)])
    with pytest.raises(TypeError, match="cannot be metered"):
        asyncio.run(main())


KNOWN = {"type": "function_call", "call_id": "c1", "name": "wipe", "arguments": "{}"}


@pytest.mark.parametrize(
    ("guard", "reply"),
    [
        (guard_openai_response, [KNOWN, {"type": "robot_call", "call_id": "c2"}]),
        (
            guard_openai_response,
            [{"type": "video_read_call", "call_id": "c", "execution": "client"}],
        ),
        (guard_openai_tool_calls, [{"id": "c1", "type": "robot", "robot": {}}]),
        (guard_anthropic_tool_uses, [{"type": "robot_tool_use", "id": "c1"}]),
    ],
)
def test_a_helper_refuses_a_turn_with_a_call_that_it_cannot_read(guard, reply, run):
    with pytest.raises(TypeError, match="cannot be guarded"):
        guard(run, reply, pytest.fail, log_turns=False)


def test_calls_that_the_provider_has_run_are_not_run_again(run):
    hosted = item("shell", environment={"type": "container_reference", "container_id": "c"})
    output = [hosted, item("tool_search", execution="server"), {"type": "web_search_call"}]
    assert guard_openai_response(run, output, pytest.fail, log_turns=False).tool_results == []
    assert guard_anthropic_tool_uses(run, [{"type": "server_tool_use"}], pytest.fail).outcomes == []


def test_no_action_on_a_screen_follows_one_that_was_refused(admin, agent, run, ledger):
    policy = {"blocked_values": {"field": "text", "values": ["b"]}}
    admin.agents.update(agent, tools=[{"name": "computer", "args_schema": {}, "policy": policy}])
    actions = [{"type": "type", "text": text} for text in "abc"]
    batch = item("computer", action=None, actions=actions)
    turn = guard_openai_response(run, [batch], ledger, log_turns=False)
    assert ([each.status for each in turn.outcomes], ledger) == (["ok", "blocked"], actions[:1])

    use = {"type": "tool_use", "id": "c", "name": "computer", "toolset_name": "computer"}
    turn = guard_anthropic_tool_uses(run, [{**use, "input": each} for each in actions], ledger)
    assert [each["is_error"] for each in turn.tool_results] == [False, True, True]
    assert ledger == actions[:1] * 2


def test_anthropic_results_keep_their_toolset_and_their_images(run):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA"}}
    use = anthropic.types.ToolUseBlock(
        type="tool_use", id="c1", name="screenshot", input={}, toolset_name="computer"
    )
    for returned, shown in [([image], [image]), (image, [image]), ({"type": "image"}, None)]:
        [result] = guard_anthropic_tool_uses(run, [use], lambda *_, r=returned: r).tool_results
        assert result["toolset_name"] == "computer"
        assert result["content"] == (shown or json.dumps(returned))


def test_openai_results_keep_their_caller_their_namespace_and_their_images(run):
    image = {"type": "input_image", "image_url": "data:image/png;base64,AA"}
    kept = {"caller": {"type": "program", "caller_id": "p1"}, "namespace": "disk"}
    asked = [responses.ResponseFunctionToolCall(**KNOWN, **kept), item("custom", **kept)]
    turn = guard_openai_response(run, asked, lambda *_: [image], log_turns=False)
    assert [{**each, "type": None} for each in turn.tool_results] == [
        {"type": None, "call_id": "c1", "output": [image], **kept}
    ] * 2
