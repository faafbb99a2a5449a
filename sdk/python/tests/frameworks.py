"""Each framework's loop, with a fake model that calls `refund` once and then stops.

A loop takes the run, the tool's body, the model and the adapter's options. It gives
what the model was shown after its call, or raises `RunStopped`.
"""

import asyncio
from functools import partial
from operator import itemgetter

import agents
import pydantic_ai
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition

from checkrein.adapters.anthropic import guard_anthropic_tool_uses
from checkrein.adapters.langchain import CheckreinMiddleware
from checkrein.adapters.openai import guard_openai_response, guard_openai_tool_calls
from checkrein.adapters.openai_agents import guard_agent
from checkrein.adapters.pydantic_ai import CheckreinCapability

agents.set_tracing_disabled(True)

USER = {"role": "user", "content": "Refund it"}


def guard_turn(guard, run, reply, body, options, is_async):
    async def dispatch(name, args):
        await asyncio.sleep(0)
        return body(**args)

    if is_async:
        turn = asyncio.run(guard(run.as_async(), reply, dispatch, **options))
    else:
        turn = guard(run, reply, lambda name, args: body(**args), **options)
    if turn.tool_results and turn.halted:
        run.raise_if_halted()
    return turn.tool_results


def anthropic_loop(run, body, llm, options, is_async=False):
    client, messages = llm.anthropic(), [USER]
    while True:
        reply = client.messages.create(model="fake", max_tokens=9, messages=messages)
        results = guard_turn(guard_anthropic_tool_uses, run, reply, body, options, is_async)
        if not results:
            break
        messages.append({"role": "assistant", "content": reply.content})
        messages.append({"role": "user", "content": results})
    [result] = llm.requests[-1]["messages"][-1]["content"]
    assert (result["type"], result["tool_use_id"]) == ("tool_result", "c1")
    assert result["is_error"] == ("paid" not in result["content"])
    return result["content"]


def openai_chat_loop(run, body, llm, options, is_async=False):
    client, messages = llm.openai(), [USER]
    while True:
        reply = client.chat.completions.create(model="fake", messages=messages)
        results = guard_turn(guard_openai_tool_calls, run, reply, body, options, is_async)
        if not results:
            break
        messages += [reply.choices[0].message, *results]
    [result] = llm.requests[-1]["messages"][2:]
    assert (result["role"], result["tool_call_id"]) == ("tool", "c1")
    return result["content"]


def openai_responses_loop(run, body, llm, options, is_async=False):
    client, items = llm.openai(), [USER]
    while items:
        reply = client.responses.create(model="fake", input=items)
        items = guard_turn(guard_openai_response, run, reply, body, options, is_async)
    [result] = llm.requests[-1]["input"]
    assert (result["type"], result["call_id"]) == ("function_call_output", "c1")
    return result["output"]


def typed(body):
    def refund(amount: float) -> str:
        """Refunds an order."""
        return body(amount)

    return refund


def openai_agents_loop(run, body, llm, options, streams=False):
    agent = agents.Agent("support", model=llm.agents(), tools=[agents.function_tool(typed(body))])
    agent = guard_agent(agent, run, **options)

    async def stream():
        result = agents.Runner.run_streamed(agent, "Refund it")
        async for _ in result.stream_events():
            pass
        return result

    result = asyncio.run(stream() if streams else agents.Runner.run(agent, "Refund it"))
    assert result.final_output == "Done"
    [output] = [item["output"] for item in result.to_input_list() if "output" in item]
    return output


def run_graph(graph, is_async):
    start = {"messages": [USER]}
    state = asyncio.run(graph.ainvoke(start)) if is_async else graph.invoke(start)
    _, _, result, last = state["messages"]
    assert (result.tool_call_id, last.content) == ("c1", "Done")
    assert (result.status == "success") == ("paid" in result.content)
    return result.content


def langchain_loop(run, body, llm, options, is_async=False):
    middleware = [CheckreinMiddleware(run, **options)]
    graph = create_agent(llm.langchain(), [tool(typed(body))], middleware=middleware)
    return run_graph(graph, is_async)


def langgraph_loop(run, body, llm, options, is_async=False):
    guard = CheckreinMiddleware(run, **options)
    model, graph = guard.chat_model(llm.langchain()), StateGraph(MessagesState)
    graph.add_node("model", itemgetter("messages") | model | (lambda said: {"messages": [said]}))
    graph.add_node("tools", guard.tool_node([tool(typed(body))], handle_tool_errors=True))
    graph.add_edge(START, "model").add_edge("tools", "model")
    graph.add_conditional_edges("model", tools_condition)
    return run_graph(graph.compile(), is_async)


def pydantic_ai_loop(run, body, llm, options):
    guard = CheckreinCapability(run, **options)
    agent = pydantic_ai.Agent(llm.pydantic_ai(), tools=[typed(body)], capabilities=[guard])
    result = asyncio.run(agent.run("Refund it"))
    assert result.output == "Done"
    return "\n".join(str(part.content) for part in result.all_messages()[2].parts)


def with_async(**loops):
    return loops | {f"{name}_async": partial(loop, is_async=True) for name, loop in loops.items()}


#: Here the adapter is around the model's call too.
FRAMEWORK_LOOPS = with_async(langchain=langchain_loop, langgraph=langgraph_loop) | {
    "openai_agents": openai_agents_loop,
    "openai_agents_streamed": partial(openai_agents_loop, streams=True),
    "pydantic_ai": pydantic_ai_loop,
}
LOOPS = FRAMEWORK_LOOPS | with_async(
    anthropic=anthropic_loop, openai_chat=openai_chat_loop, openai_responses=openai_responses_loop
)
