"""A conversation in each framework, kept in a folder by the framework's own persistence.

Nothing else outlives a call of `go`, which starts the conversation or resumes it. A resume tells
the framework that every call is approved, whatever Checkrein has decided.
"""

import asyncio
import json
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from pathlib import Path

import agents
import pydantic_ai
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from langgraph.types import Command
from pydantic import TypeAdapter
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from checkrein.adapters.langchain import CheckreinMiddleware
from checkrein.adapters.openai_agents import guard_agent
from checkrein.adapters.pydantic_ai import CheckreinCapability
from frameworks import USER, typed
from models import Counts, FakeChat

THREAD = {"configurable": {"thread_id": "1"}}


@dataclass
class Conversation:
    framework: str
    folder: Path
    #: The amounts that the model refunds in each turn. It then repeats what the tools said.
    turns: list[list[int]]

    def go(self, run):
        """Gives the model's last words, or None if it is paused."""
        return FRAMEWORKS[self.framework](self, run)

    def refund(self, amount):
        with (self.folder / "ledger").open("a") as ledger:
            ledger.write(f"{amount:g}\n")
        return f"paid {amount:g}"

    @property
    def paid(self):
        ledger = self.folder / "ledger"
        return sorted(map(int, ledger.read_text().split())) if ledger.exists() else []

    def calls_after(self, answered):
        """The next turn's calls, as ids and arguments."""
        made = 0
        for turn in self.turns:
            if made == answered:
                return [(f"c{made + at}", {"amount": amount}) for at, amount in enumerate(turn)]
            made += len(turn)
        return []


def chat_model(chat):
    class Scripted(FakeChat):
        def _generate(self, messages, *_, **__):
            results = [each.content for each in messages if isinstance(each, ToolMessage)]
            calls = [
                {"name": "refund", "id": c, "args": a} for c, a in chat.calls_after(len(results))
            ]
            said = AIMessage(
                "" if calls else "\n".join(results),
                tool_calls=calls,
                response_metadata={"model_name": "test-model"},
                usage_metadata=Counts().langchain(),
            )
            return ChatResult(generations=[ChatGeneration(message=said)])

    return Scripted(messages=iter(()))


def agent_graph(chat, guard, saver):
    tools = [typed(chat.refund)]
    return create_agent(chat_model(chat), tools, middleware=[guard], checkpointer=saver)


def own_graph(chat, guard, saver):
    model, graph = guard.chat_model(chat_model(chat)), StateGraph(MessagesState)
    graph.add_node("model", itemgetter("messages") | model | (lambda said: {"messages": [said]}))
    graph.add_node("tools", guard.tool_node([typed(chat.refund)], handle_tool_errors=True))
    graph.add_edge(START, "model").add_edge("tools", "model")
    return graph.add_conditional_edges("model", tools_condition).compile(checkpointer=saver)


def langgraph(build, chat, run, is_async=False):
    """The blocking form resumes with no input, and the other with an answer to each interrupt."""
    guard, path = CheckreinMiddleware(run, on_escalate="pause"), str(chat.folder / "graph.db")
    start = None if Path(path).exists() else {"messages": [USER]}

    async def awaiting():
        async with AsyncSqliteSaver.from_conn_string(path) as saver:
            graph = build(chat, guard, saver)
            asked = (await graph.aget_state(THREAD)).interrupts
            answers = Command(resume={each.id: True for each in asked}) if asked else None
            return await graph.ainvoke(start or answers, THREAD)

    if is_async:
        state = asyncio.run(awaiting())
    else:
        with SqliteSaver.from_conn_string(path) as saver:
            state = build(chat, guard, saver).invoke(start, THREAD)
    asked = {each.value["checkrein"].get("approval_id") for each in state.get("__interrupt__", ())}
    assert asked - {None} <= set(run.paused.values())
    return None if asked else state["messages"][-1].content


def agents_model(chat):
    def respond(call):
        results = [str(item["output"]) for item in call.input if "output" in item]
        calls = [function_call("refund", a, call_id=c) for c, a in chat.calls_after(len(results))]
        usage = agents.Usage(requests=1, **Counts().openai())
        return ModelStep(calls or [assistant_message("\n".join(results))], usage=usage)

    model = ScriptedModel([ModelStep(responder=respond) for _ in range(9)])
    model.model = "test-model"
    return model


def openai_agents(chat, run, streams=False):
    tools = [agents.function_tool(typed(chat.refund))]
    agent = agents.Agent("support", model=agents_model(chat), tools=tools)
    agent, saved = guard_agent(agent, run, on_escalate="pause"), chat.folder / "state.json"

    async def go():
        state = "Refund it"
        if saved.exists():
            state = await agents.RunState.from_string(agent, saved.read_text())
            for call in state.get_interruptions():
                state.approve(call)
        if not streams:
            return await agents.Runner.run(agent, state)
        result = agents.Runner.run_streamed(agent, state)
        async for _ in result.stream_events():
            pass
        return result

    result = asyncio.run(go())
    assert set(run.paused) <= {call.call_id for call in result.interruptions}
    if result.interruptions:
        saved.write_text(result.to_state().to_string())
    return result.final_output


def pydantic(chat, run):
    def respond(messages, _):
        parts = [part for each in messages[1:] if each.kind == "request" for part in each.parts]
        answered = sum(hasattr(part, "tool_call_id") for part in parts)
        calls = [ToolCallPart("refund", json.dumps(a), c) for c, a in chat.calls_after(answered)]
        said = TextPart("\n".join(str(part.content) for part in parts))
        return ModelResponse(calls or [said], usage=Counts().pydantic_ai())

    agent = pydantic_ai.Agent(
        FunctionModel(respond, model_name="test-model"),
        tools=[typed(chat.refund)],
        output_type=[str, pydantic_ai.DeferredToolRequests],
        capabilities=[CheckreinCapability(run, on_escalate="pause")],
    )
    saved = chat.folder / "messages.json"
    form = TypeAdapter(tuple[list[ModelMessage], pydantic_ai.DeferredToolRequests])
    going = partial(agent.run, "Refund it")
    if saved.exists():
        messages, asked = form.validate_json(saved.read_text())
        results = asked.build_results(approve_all=True)
        going = partial(agent.run, message_history=messages, deferred_tool_results=results)
    result = asyncio.run(going())
    if isinstance(result.output, str):
        return result.output
    held = {
        call: each["checkrein"].get("approval_id") for call, each in result.output.metadata.items()
    }
    assert run.paused.items() <= held.items()
    saved.write_bytes(form.dump_json((result.all_messages(), result.output)))
    return None


FRAMEWORKS = {
    "langchain": partial(langgraph, agent_graph),
    "langchain_async": partial(langgraph, agent_graph, is_async=True),
    "langgraph": partial(langgraph, own_graph),
    "langgraph_async": partial(langgraph, own_graph, is_async=True),
    "openai_agents": openai_agents,
    "openai_agents_streamed": partial(openai_agents, streams=True),
    "pydantic_ai": pydantic,
}
