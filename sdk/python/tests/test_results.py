"""A tool's result is logged in a form that rules can read, whatever ran the tool."""

import dataclasses
import datetime
import json
from decimal import Decimal
from typing import NamedTuple

import agents
import mcp.types
import pydantic
import pytest
from langchain_core.messages import ToolMessage
from langchain_core.tools import StructuredTool
from langgraph.types import Command
from pydantic_ai import ToolReturn
from pydantic_ai.messages import ToolCallPart

from checkrein import guarded
from checkrein.adapters.anthropic import guard_anthropic_tool_uses
from checkrein.adapters.openai import guard_openai_response, guard_openai_tool_calls
from conftest import logged
from test_every_tool import call, calling, run_agent, run_graph, run_pydantic, saying, with_mcp

ORDER = {"order": {"from": "get_order"}}
RULE = {"require": {"id": "paid", "that": "order.status != 'paid'"}}
PAID = {"status": "paid"}
TEXT = {"type": "text", "text": json.dumps(PAID)}


class Tuple(NamedTuple):
    status: str


RESULTS = {
    "dict": PAID,
    "text": json.dumps(PAID),
    "bytes": json.dumps(PAID).encode(),
    "rich values": {**PAID, "total": Decimal("1.5"), "at": datetime.date(2027, 1, 1)},
    "model": pydantic.create_model("Order", status=str)(**PAID),
    "dataclass": dataclasses.make_dataclass("Order", ["status"])(**PAID),
    "named tuple": Tuple(**PAID),
    "text block": [TEXT],
    "mcp": mcp.types.CallToolResult(content=[TEXT]),
    "structured mcp": mcp.types.CallToolResult(content=[], structured_content=PAID),
}


def plain(run, tool):
    use = {"type": "tool_use", "id": "c1", "name": "get_order", "input": {}}
    guard_anthropic_tool_uses(run, [use], lambda *_: tool())


def openai_chat(run, tool):
    made = {"id": "c1", "function": {"name": "get_order", "arguments": "{}"}}
    guard_openai_tool_calls(run, [made], lambda *_: tool(), log_turns=False)


def openai_responses(run, tool):
    made = {"type": "function_call", "call_id": "c1", "name": "get_order", "arguments": "{}"}
    guard_openai_response(run, [made], lambda *_: tool(), log_turns=False)


def decorator(run, tool):
    guarded(tool, run=run)()


def langchain(run, tool, is_async=False):
    run_graph(run, calling("get_order"), [tool], is_async=is_async)


def openai_agents(run, tool):
    run_agent(run, call("get_order"), tools=[agents.function_tool(tool)])


def pydantic_ai(run, tool):
    run_pydantic(run, saying(ToolCallPart("get_order")), tools=[tool])


def langchain_async(run, tool):
    langchain(run, tool, is_async=True)


DRIVES = [plain, openai_chat, openai_responses, decorator]
DRIVES += [langchain, langchain_async, openai_agents, pydantic_ai]


@pytest.fixture
def run(admin, agent):
    admin.agents.update(agent, policies=[{"tools": "refund", "facts": ORDER, "policy": RULE}])
    run = admin.agent_run(agent)
    assert run.guard_tool("refund", {"amount": 1}).rule == "requires_prior"
    return run


def returning(result):
    def get_order():
        """Reads the order."""
        return result

    return get_order


def assert_refunds_are_denied(run):
    outcome = run.call_tool("refund", {"amount": 1}, pytest.fail)
    assert (outcome.status, outcome.policy_rule) == ("blocked", "paid")
    assert "could not be checked" not in outcome.text


@pytest.mark.parametrize("drive", DRIVES)
@pytest.mark.parametrize("form", RESULTS)
def test_a_rule_reads_any_form_of_result(form, drive, run):
    drive(run, returning(RESULTS[form]))
    assert_refunds_are_denied(run)


MESSAGE = ToolMessage(json.dumps(PAID), tool_call_id="c1")


@pytest.mark.parametrize(
    ("drive", "result"),
    [
        (plain, {**PAID, datetime.date(2027, 1, 1): "a key that JSON lacks"}),
        (langchain, MESSAGE),
        (langchain, Command(update={"messages": [MESSAGE]})),
        (openai_agents, agents.ToolOutputText(text=json.dumps(PAID))),
        (pydantic_ai, ToolReturn(PAID, content="See above.")),
    ],
)
def test_a_rule_reads_through_a_frameworks_wrapper(drive, result, run):
    drive(run, returning(result))
    assert_refunds_are_denied(run)


def test_a_rule_reads_the_structured_content_of_an_mcp_tool_under_openai_agents(run):
    with_mcp(run, call("get_order"))
    assert_refunds_are_denied(run)


@pytest.mark.parametrize(
    "both",
    [
        # The form in which `langchain.mcp` returns it.
        ([{"type": "text", "text": "It is paid."}], {"structured_content": PAID}),
        ("It is paid.", PAID),
        ("It is paid.", RESULTS["model"]),
        (json.dumps(PAID), {"status": "not for the model"}),
    ],
)
def test_a_rule_reads_a_langchain_artifact_unless_the_content_is_data(both, run):
    langchain(
        run, StructuredTool.from_function(returning(both), response_format="content_and_artifact")
    )
    assert_refunds_are_denied(run)


@pytest.mark.parametrize("drive", DRIVES)
def test_an_mcp_error_is_a_failed_call(drive, admin, run):
    drive(run, returning(mcp.types.CallToolResult(content=[TEXT], is_error=True)))
    [step] = [step for step in logged(admin, run) if step.type == "tool_call"]
    assert "MCP" in step.error
    assert run.guard_tool("refund", {"amount": 1}).rule == "requires_prior"
