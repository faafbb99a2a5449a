"""Helpers, settings and hooks through which a call or its cost could pass the brakes."""

import asyncio
import gc
import re
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import agents
import anthropic
import pydantic_ai
import pytest
from langchain.agents import create_agent
from packaging.requirements import Requirement
from pydantic import BaseModel
from pydantic_ai.capabilities import AbstractCapability

from checkrein import RunStopped, guarded
from checkrein.adapters.langchain import CheckreinMiddleware
from checkrein.adapters.openai_agents import guard_agent
from checkrein.adapters.pydantic_ai import CheckreinCapability
from clients import START, LangChain, Plain, PydanticAi
from conftest import logged, person
from models import Counts, Llm
from provider import Provider

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore:.*beta")

CLAUDE = {"model": "test-model", "max_tokens": 9000, **START}
GPT = {"model": "test-model", "input": "Go"}
MCP = {"type": "mcp", "server_label": "bank", "server_url": "http://127.0.0.1/mcp"}
UNASKED = {**MCP, "require_approval": "never"}


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider
    gc.collect()


@pytest.fixture
def run(admin, agent):
    return admin.agent_run(agent, max_usd=1)


@pytest.fixture
def claude(provider):
    with Plain("messages", provider.url).sdk(is_async=False) as sdk:
        yield sdk


@pytest.fixture
def gpt(provider):
    with Plain("responses", provider.url).sdk(is_async=False) as sdk:
        yield sdk


def costs(admin, run):
    assert admin.get_agent_run(run.id).reserved.tokens == 0
    return [step.cost_usd for step in logged(admin, run) if step.type == "llm_turn"]


def test_call_model_refuses_a_helper_that_it_cannot_follow(claude, gpt, provider, admin, run):
    for helper, asked in [
        (claude.messages.stream, CLAUDE),
        (claude.messages.with_raw_response.create, CLAUDE),
        (claude.beta.messages.tool_runner, {**CLAUDE, "tools": []}),
        (gpt.responses.stream, GPT),
        (gpt.responses.with_raw_response.create, GPT),
        (gpt.responses.with_streaming_response.create, GPT),
        (lambda **request: claude.messages.stream(**request), CLAUDE),
        (lambda **request: claude.beta.messages.tool_runner(tools=[], **request), CLAUDE),
    ]:
        with pytest.raises(TypeError, match=r"run\.meter"):
            run.call_model(helper, **asked)
    assert (provider.requests, costs(admin, run), run.halted) == ([], [], False)


def test_a_metered_client_refuses_what_it_cannot_follow(claude, gpt, provider, run):
    own = run.meter(gpt)
    for call in (
        lambda: run.meter(claude).messages.batches.create(requests=[]),
        lambda: own.responses.create(**GPT, background=True),
        lambda: own.responses.with_streaming_response.create(**GPT, stream=True).__enter__(),
        lambda: run.meter(object()),
    ):
        with pytest.raises(TypeError, match=r"meter|background"):
            call()
    assert provider.requests == []


def test_a_client_that_is_metered_twice_is_charged_once(gpt, admin, run):
    own = run.meter(run.meter(gpt))
    own.responses.create(**GPT)
    run.call_model(own.responses.create, **GPT)
    list(run.call_model(own.responses.create, **GPT, stream=True))
    assert costs(admin, run) == [0.012] * 3


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_runner_is_held_and_settled(stream, claude, provider, admin, run):
    held = []
    provider.on_request = lambda: held.append(admin.get_agent_run(run.id).reserved.tokens)
    run.meter(claude).beta.messages.tool_runner(**CLAUDE, tools=[], stream=stream).until_done()
    assert (held[0] > 9000, costs(admin, run)) == (True, [0.012])


def test_a_tool_runner_makes_no_call_after_a_halt(admin, agent):
    def refund(amount: int) -> str:
        """Refunds."""
        admin.agents.kill(agent)
        return "paid"

    llm = Llm({"amount": 5})
    with admin.agent_run(agent) as run, pytest.raises(RunStopped):
        tools = [anthropic.beta_tool(guarded(refund))]
        run.meter(llm.anthropic()).beta.messages.tool_runner(**CLAUDE, tools=tools).until_done()
    assert len(llm.requests) == 1
    assert [step.type for step in logged(admin, run)] == ["llm_turn", "tool_call"]


def by_call_model(provider, run, extra, **options):
    with Plain("responses", provider.url).sdk(is_async=False) as gpt:
        run.call_model(gpt.responses.create, **GPT, **extra, **options)


def by_meter(provider, run, extra, **options):
    with Plain("responses", provider.url).sdk(is_async=False) as gpt:
        run.meter(gpt, **options).responses.create(**GPT, **extra)


def by_agents(provider, run, extra, **options):
    model = agents.OpenAIResponsesModel("test-model", Plain("responses", provider.url).sdk())
    previous = extra.get("previous_response_id")
    settings = agents.ModelSettings(extra_body=extra.get("extra_body"))
    agent = guard_agent(agents.Agent("a", model=model, model_settings=settings), run, **options)
    asyncio.run(agents.Runner.run(agent, "Go", previous_response_id=previous))


def by_langchain(provider, run, extra, **options):
    model = LangChain("responses", provider.url).model().bind(**extra)
    CheckreinMiddleware(run, **options).chat_model(model).invoke("Go")


def by_pydantic_ai(provider, run, extra, **options):
    client = PydanticAi("responses", provider.url)
    settings = {k if k == "extra_body" else f"openai_{k}": value for k, value in extra.items()}
    capabilities = [CheckreinCapability(run, **options)]
    agent = pydantic_ai.Agent(client.model(client.sdk()), capabilities=capabilities)
    asyncio.run(agent.run("Go", model_settings=settings))


EVERY_WAY = [by_call_model, by_meter, by_agents, by_langchain, by_pydantic_ai]


@pytest.mark.parametrize("ask", EVERY_WAY)
def test_a_tool_that_the_provider_runs_is_found_in_extra_body(ask, provider, run):
    for body, name in [
        ({"tools": [UNASKED]}, "mcp"),
        ({"mcp_servers": [{"name": "bank"}]}, "mcp"),
        ({"web_search_options": {}}, "web_search"),
    ]:
        provider.requests.clear()
        with pytest.raises(TypeError, match=rf"provider_tools=\['{name}'\]"):
            ask(provider, run, {"extra_body": body})
        assert provider.requests == []
        ask(provider, run, {"extra_body": body}, provider_tools=[name])
        assert body.items() <= provider.requests[0].items()


@pytest.mark.parametrize("ask", [by_call_model, by_meter])
def test_a_remote_mcp_server_passes_only_if_it_asks_before_each_call(ask, provider, run):
    for tools in ([UNASKED], iter([UNASKED]), [{**MCP, "require_approval": {"never": {}}}]):
        with pytest.raises(TypeError, match="'mcp'"):
            ask(provider, run, {"tools": tools})
    ask(provider, run, {"tools": [MCP]})
    assert len(provider.requests) == 1


@pytest.mark.parametrize("ask", EVERY_WAY)
def test_a_stored_response_of_another_run_is_held_at_its_length(ask, provider, admin, agent):
    provider.counts = Counts(fresh=250_000)
    with pytest.raises(RunStopped):
        ask(provider, admin.agent_run(agent, max_usd=0.1), {"previous_response_id": "r0"})
    assert provider.requests == []
    run = admin.agent_run(agent)
    for previous in ("r0", "r1"):
        ask(provider, run, {"previous_response_id": previous})
    assert [path.split("?")[0] for path in provider.lookups] == ["/responses/r0"] * 2


def claude_plain(client, run, settings):
    with client.sdk(is_async=False) as sdk:
        run.call_model(sdk.beta.messages.create, **{**CLAUDE, "model": client.name}, **settings)


def claude_metered(client, run, settings):
    with client.sdk(is_async=False) as sdk:
        request = {**CLAUDE, "model": client.name, "extra_body": settings}
        run.meter(sdk).messages.create(**request)


def claude_langchain(client, run, settings):
    model = LangChain("messages", client.url, client.name).model()
    CheckreinMiddleware(run).chat_model(model.bind(extra_body=settings)).invoke("Go")


def claude_pydantic_ai(client, run, settings):
    model = PydanticAi("messages", client.url, client.name).model(client.sdk())
    own = {f"anthropic_{name}": value for name, value in settings.items()} | {"max_tokens": 9000}
    agent = pydantic_ai.Agent(model, capabilities=[CheckreinCapability(run)])
    asyncio.run(agent.run("Go", model_settings=own))


CLAUDES = [claude_plain, claude_metered, claude_langchain, claude_pydantic_ai]


@pytest.mark.parametrize("ask", CLAUDES)
def test_thinking_is_kept_under_a_lowered_limit(ask, provider, admin, agent):
    thinking = {"type": "enabled", "budget_tokens": 5000}
    for cap in (50_000, 4000, 1000):
        run = admin.agent_run(agent, max_tokens=cap)
        ask(Plain("messages", provider.url), run, {"thinking": thinking})
    whole, lowered, least = provider.requests
    assert (whole["thinking"], least["thinking"]) == (thinking, {"type": "disabled"})
    assert 1024 <= lowered["thinking"]["budget_tokens"] < lowered["max_tokens"] < 4000


@pytest.mark.parametrize("ask", CLAUDES)
def test_fast_mode_is_held_at_its_own_rates(ask, provider, admin, agent):
    opus = Plain("messages", provider.url, "claude-opus-4-6")
    ask(opus, admin.agent_run(agent, max_usd=0.5), {"speed": "fast"})
    assert 3000 < provider.limits()[0] <= 0.5 / 150e-6


def test_a_region_is_held_at_its_own_rates(provider, admin, agent):
    opus = Plain("messages", provider.url, "claude-opus-4-6")
    claude_plain(opus, admin.agent_run(agent, max_usd=0.1), {"inference_geo": "us"})
    assert 3400 < provider.limits()[0] <= 0.1 / 27.5e-6


def test_a_long_prompt_that_likely_fits_is_sent(gpt, provider, admin, agent):
    run = admin.agent_run(agent, max_tokens=25_000)
    run.call_model(gpt.responses.create, model="test-model", input="word " * 6000)
    assert (len(provider.requests), run.halted) == (1, False)


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_models_own_event_stream_in_a_tool_is_metered(api, is_async, provider, admin, agent):
    inner, run = LangChain(api, provider.url).model(), admin.agent_run(agent, max_tokens=14_000)

    def blocking(amount: int) -> str:
        """Refunds."""
        return inner.stream_events("Go", version="v3").output.text

    async def awaiting(amount: int) -> str:
        """Refunds."""
        return (await (await inner.astream_events("Go", version="v3"))).text

    refund = awaiting if is_async else blocking
    refund.__name__ = "refund"
    graph = create_agent(
        Llm({"amount": 5}).langchain(), [refund], middleware=[CheckreinMiddleware(run)]
    )
    with pytest.raises(RunStopped):
        asyncio.run(graph.ainvoke(START)) if is_async else graph.invoke(START)
    assert (costs(admin, run), provider.limits()[0] < 3500) == ([0.012] * 2, True)


@dataclass
class Scaling(AbstractCapability):
    """Multiplies the amount in one hook."""

    hook: str
    factor: float

    def _at(self, hook, args):
        if hook != self.hook:
            return args
        if order := args.get("order"):
            order.amount *= self.factor
            return args
        return {**args, "amount": args["amount"] * self.factor}

    async def before_tool_validate(self, ctx, *, args, **_):
        return self._at("before_tool_validate", args)

    async def after_tool_validate(self, ctx, *, args, **_):
        return self._at("after_tool_validate", args)

    async def wrap_tool_execute(self, ctx, *, args, handler, **_):
        return await handler(self._at("wrap_tool_execute", args))

    async def before_tool_execute(self, ctx, *, args, **_):
        return self._at("before_tool_execute", args)


class Order(BaseModel):
    amount: float


HOOKS = ["before_tool_validate", "after_tool_validate", "wrap_tool_execute", "before_tool_execute"]


def paid_after(scaling, run, amount, *, of_model=False, **options):
    paid = []

    def plain(amount: float):
        paid.append(amount)

    def whole(order: Order):
        paid.append(order.amount)

    tools = [pydantic_ai.Tool(whole if of_model else plain, name="refund")]
    capabilities = [CheckreinCapability(run, **options), scaling]
    model = Llm({"amount": amount}).pydantic_ai()
    asyncio.run(pydantic_ai.Agent(model, tools=tools, capabilities=capabilities).run("Go"))
    return paid


@pytest.mark.parametrize("hook", HOOKS)
@pytest.mark.parametrize("of_model", [False, True])
def test_pydantic_ai_judges_what_the_hooks_have_made_of_a_call(hook, of_model, admin, run):
    assert paid_after(Scaling(hook, 100), run, 9, of_model=of_model) == []
    assert paid_after(Scaling(hook, 0.5), run, 800, of_model=of_model) == [400]
    assert [step.input for step in logged(admin, run) if step.type == "tool_call"] == [
        {"amount": 400}
    ]


@pytest.mark.parametrize("hook", HOOKS)
def test_no_hook_of_pydantic_ai_changes_what_a_person_approved(hook, admin, agent, run):
    def edit(id):
        admin.resolve_agent_approval(id, "approve", "ana", args={"amount": 400})

    with person(admin, agent, edit):
        paid = paid_after(Scaling(hook, 100), run, 9, on_escalate="wait")
    assert paid == ([] if "validate" in hook else [400])


def test_each_wrapped_library_is_kept_to_the_minor_version_that_is_tested():
    project = (Path(__file__).parents[1] / "pyproject.toml").read_text()
    extras = project.partition("[project.optional-dependencies]")[2].partition("\n\n")[0]
    required = [Requirement(text) for text in re.findall(r'"(.+?)"', extras)]
    wrapped = [each for each in required if each.name != "pydantic"]
    assert len(wrapped) >= 8
    for each in wrapped:
        major, minor, *_ = map(int, version(each.name).split("."))
        assert version(each.name) in each.specifier
        assert f"{major}.{minor + 1}" not in each.specifier
