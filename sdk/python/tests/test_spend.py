"""Under default settings, each call of a model is held first and settled however it ends."""

import asyncio
import gc
import random
import socket
from contextlib import aclosing

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    ModelFallbackMiddleware,
    ModelRetryMiddleware,
    SummarizationMiddleware,
)
from pydantic_ai.capabilities import NativeTool
from pydantic_ai.models.fallback import FallbackModel

from checkrein import Checkrein, RunStopped
from checkrein._usage import MEDIA_BYTES, size
from checkrein.adapters.langchain import CheckreinMiddleware
from checkrein.adapters.openai import guard_openai_tool_calls
from checkrein.adapters.openai_agents import guard_agent
from checkrein.adapters.pydantic_ai import CheckreinCapability
from clients import CLIENTS, START, LangChain, Plain, PydanticAi
from frameworks import USER
from models import Counts, Llm
from provider import WORD, Provider
from servers import KEY

# The clients that LangChain shares between models outlive each test's event loop.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")

TURN = (10_500, 0.012)


@pytest.fixture(autouse=True, scope="module")
def collect_those_clients():
    yield
    gc.collect()


def only(condition):
    return pytest.mark.parametrize("client", list(filter(condition, CLIENTS)), indirect=True)


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture(params=CLIENTS)
def client(request, provider):
    kind, api = CLIENTS[request.param]
    return kind(api, provider.url)


@pytest.fixture
def run(admin, agent):
    return admin.agent_run(agent, max_usd=1)


@pytest.fixture
def spent(admin):
    """Each turn's tokens and cost, once the run has ended with no hold left over."""

    def spent(run):
        run.end()
        trace = admin.get_agent_run(run.id)
        assert (trace.reserved.tokens, trace.presumed.tokens) == (0, 0)
        turns = (step for step in trace.steps if step.type == "llm_turn")
        return [(step.tokens, step.cost_usd) for step in turns]

    return spent


async def read(stream, words=None, then=None):
    """Reads to the end, or so many words. After those, it calls `then` and reads on."""
    seen = 0
    async with aclosing(stream), asyncio.timeout(60):
        async for _ in stream:
            seen += 1
            if seen == words and not then:
                break
            if seen == words:
                then()


def test_a_call_is_charged_what_it_used(client, run, spent):
    asyncio.run(client.ask(run))
    assert spent(run) == [TURN]


def test_a_stream_has_its_usage_under_a_custom_base_url(client, run, spent):
    asyncio.run(read(client.stream(run)))
    assert spent(run) == [TURN]


def test_the_limit_on_output_is_lowered_to_what_the_budget_allows(client, provider, admin, agent):
    asyncio.run(client.ask(admin.agent_run(agent, max_tokens=3000)))
    asyncio.run(read(client.stream(admin.agent_run(agent, max_usd=0.024))))
    assert [2000 < limit < 3000 for limit in provider.limits()] == [True, True]


def test_no_limit_is_added_to_a_call_that_fits(client, provider, admin, agent):
    asyncio.run(client.ask(admin.agent_run(agent)))
    assert provider.limits()[0] in (None, 9000) or client.api == "messages"


def test_a_prompt_that_cannot_fit_is_not_sent(client, provider, admin, agent):
    run = admin.agent_run(agent, max_tokens=2)
    with pytest.raises(RunStopped):
        asyncio.run(client.ask(run))
    assert (provider.requests, run.halt_reason) == ([], "budget_tokens")


def test_no_call_is_made_after_the_kill(client, provider, admin, agent, run):
    asyncio.run(client.ask(run))
    admin.agents.kill(agent)
    with pytest.raises(RunStopped) as stop:
        asyncio.run(client.ask(run))
    assert (len(provider.requests), stop.value.halt_reason) == (1, "kill_switch")


def test_the_kill_cuts_a_stream(client, provider, admin, agent, run, spent):
    # A blocking read ends only when more comes.
    provider.faults = ["endless" if "Sync" in type(client).__name__ else "stall"]
    with pytest.raises(RunStopped) as stop:
        asyncio.run(read(client.stream(run), 100, lambda: admin.agents.kill(agent)))
    [(tokens, cost)] = spent(run)
    assert stop.value.halt_reason == "kill_switch" and tokens > 100 and cost > 0


# LangGraph's blocking stream lets the model finish, so that one is charged in full.
@only(lambda name: "LangChainSync" not in name)
def test_each_stream_that_is_dropped_halfway_is_charged(client, provider, run, spent):
    provider.faults = ["stall"] * 3
    for _ in range(3):
        asyncio.run(read(client.stream(run), 100))
    turns = spent(run)
    assert [tokens > 100 and cost > 0.0008 for tokens, cost in turns] == [True] * 3


@only(lambda name: "Sync" not in name)
def test_a_cancelled_stream_is_charged(client, provider, run, spent):
    async def cancel():
        task = asyncio.create_task(read(client.stream(run), 100, lambda: task.cancel()))
        await asyncio.wait([task])
        assert task.cancelled()

    provider.faults = ["stall"]
    asyncio.run(cancel())
    [(tokens, _)] = spent(run)
    assert tokens > 100


def test_a_call_that_breaks_is_charged_and_one_that_is_refused_is_not(client, provider, run, spent):
    provider.faults = [429, 400, 503, "break", 504, "break"]
    for call in [client.ask] * 5 + [lambda run: read(client.stream(run))]:
        with pytest.raises(Exception) as failure:
            asyncio.run(call(run))
        assert not isinstance(failure.value, RunStopped | TimeoutError)
    broken, timed_out, cut = spent(run)
    assert broken[1] > 0 and timed_out[1] > 0 and cut[0] > 100


@pytest.fixture
def retrying(client, monkeypatch):
    for module in ("anthropic", "openai"):
        monkeypatch.setattr(f"{module}._base_client.INITIAL_RETRY_DELAY", 0)
    client.settings["max_retries"] = 2
    return client


def test_each_retry_of_the_providers_own_client_is_settled(retrying, provider, run, spent):
    provider.faults = [429, "break", None, 504]
    asyncio.run(retrying.ask(run))
    asyncio.run(read(retrying.stream(run)))
    broken, whole, timed_out, streamed = spent(run)
    assert broken[1] > 0 and timed_out[1] > 0 and whole == streamed == TURN


def test_a_retry_gets_only_what_the_first_attempt_has_left(retrying, provider, admin, agent):
    provider.faults = ["break"]
    asyncio.run(retrying.ask(admin.agent_run(agent, max_tokens=3000)))
    first, second = provider.limits()
    assert second < first < 3000


def test_the_providers_own_client_does_not_retry_after_the_kill(retrying, provider, admin, agent):
    provider.faults, provider.on_request = [503], lambda: admin.agents.kill(agent)
    with pytest.raises(RunStopped):
        asyncio.run(retrying.ask(admin.agent_run(agent)))
    assert len(provider.requests) == 1


def test_a_provider_that_cannot_be_reached_costs_nothing(client, run, spent):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        away = type(client)(client.api, f"http://127.0.0.1:{unused.getsockname()[1]}")
        with pytest.raises(Exception, match=r"(?i)connect"):
            asyncio.run(away.ask(run))
    assert spent(run) == []


@only(lambda name: "messages" not in name)
@pytest.mark.parametrize(("tier", "cost"), [("flex", 0.06), ("priority", 0.24)])
def test_the_service_tier_sets_the_price(tier, cost, client, provider, run, spent):
    provider.counts = Counts(fresh=100_000, cached=0, text=10_000, reasoning=0)
    provider.extra, client.name = {"service_tier": tier}, "gpt-5.4-mini"
    asyncio.run(client.ask(run))
    asyncio.run(read(client.stream(run)))
    assert spent(run) == [(110_000, cost)] * 2


@only(lambda name: "responses" in name)
def test_a_providers_searches_are_paid_for(client, provider, run, spent):
    client.name = "gpt-5.4-mini"
    for provider.searches in (0, 2):
        asyncio.run(client.ask(run))
    (_, plain), (_, searching) = spent(run)
    assert searching - plain == pytest.approx(0.02)


def test_log_turn_sends_the_tier_and_the_searches(run, spent):
    usage = {"input_tokens": 100_000, "output_tokens": 10_000}
    reply = {"model": "gpt-5.4-mini", "usage": usage}
    run.log_turn({**reply, "service_tier": "flex"})
    run.log_turn({**reply, "output": [{"type": "web_search_call"}, {"type": "function_call"}]})
    assert spent(run) == [(110_000, 0.06), (110_000, 0.13)]


def test_parallel_calls_stay_within_the_cap(provider, admin, agent):
    async def everyone():
        calls = [Plain("messages", provider.url).ask(run) for _ in range(8)]
        return await asyncio.gather(*calls, return_exceptions=True)

    # Each uses all of its limit, and what is left after two cannot hold a third's prompt.
    provider.counts = Counts(fresh=10, cached=0, text=9000, reasoning=0)
    run = admin.agent_run(agent, max_tokens=18_020 + 70)
    asyncio.run(everyone())
    assert len(provider.requests) <= 3 and sum(provider.limits()) <= 18_090


def test_a_stream_that_is_never_read_is_charged_when_the_run_ends(provider, run, spent):
    with Plain("chat", provider.url).sdk(is_async=False) as sdk:
        run.call_model(sdk.chat.completions.create, model="test-model", stream=True, **START)
    [(_, cost)] = spent(run)
    assert cost > 0


def test_a_stream_does_not_outlive_its_run(provider, run, spent):
    provider.faults = ["endless"]
    with pytest.raises(RunStopped):
        asyncio.run(read(Plain("chat", provider.url).stream(run), 100, run.end))
    [(tokens, _)] = spent(run)
    assert tokens > 100


@pytest.mark.filterwarnings("ignore:.*(beta|deprecated)")
@pytest.mark.parametrize("version", ["v2", "v3"])
def test_langgraphs_event_streams_are_counted_and_cut(version, provider, admin, agent, run, spent):
    async def events():
        stream = LangChain("chat", provider.url).graph(run).astream_events(START, version=version)
        async for event in await stream if version == "v3" else stream:
            if WORD in str(event):
                yield

    provider.faults = [None, "stall"]
    asyncio.run(read(events()))
    with pytest.raises(RunStopped):
        asyncio.run(read(events(), 100, lambda: admin.agents.kill(agent)))
    whole, cut = spent(run)
    assert whole == TURN and cut[0] > 100


def test_a_metered_reply_is_not_logged_again(provider, run, ledger, spent):
    with Plain("chat", provider.url).sdk(is_async=False) as sdk:
        request = {"model": "test-model", **START}
        reply = run.call_model(sdk.chat.completions.create, **request)
        guard_openai_tool_calls(run, reply, ledger)
        list(run.call_model(sdk.chat.completions.create, stream=True, **request))
        guard_openai_tool_calls(run, reply.model_copy(), ledger)
    assert spent(run) == [TURN] * 2


def test_a_hold_that_comes_after_its_call_was_cancelled_is_freed(proxy, agent, spent):
    async def cancelled():
        loop, task = asyncio.get_running_loop(), asyncio.create_task(run.call_model(pytest.fail))
        proxy.fail("/reservations", lambda: loop.call_soon_threadsafe(task.cancel), times=1)
        await asyncio.wait([task])
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(others)

    run = Checkrein(proxy.url, KEY).agent_run(agent).as_async()
    asyncio.run(cancelled())
    assert spent(run.as_sync()) == []


RETRIES = {
    "with_retry": lambda model, guard: guard.chat_model(
        model.with_retry(wait_exponential_jitter=False)
    ).invoke([USER]),
    "with_fallbacks": lambda model, guard: guard.chat_model(model.with_fallbacks([model])).invoke(
        [USER]
    ),
    "retry listed last": lambda model, guard: create_agent(
        model, middleware=[guard, ModelRetryMiddleware(initial_delay=0)]
    ).invoke(START),
    "fallback listed first": lambda model, guard: create_agent(
        model, middleware=[ModelFallbackMiddleware(model), guard]
    ).invoke(START),
}


@pytest.mark.parametrize("how", RETRIES)
def test_langchain_pays_for_each_attempt(how, provider, run, spent):
    provider.faults = ["break"]
    RETRIES[how](LangChain("chat", provider.url).model(), CheckreinMiddleware(run))
    broken, whole = spent(run)
    assert broken[1] > 0 and whole == TURN


def test_openai_agents_pays_for_each_attempt(provider, run, spent):
    async def ask():
        async with Plain("chat", provider.url).sdk() as sdk:
            retry = agents.ModelRetrySettings(1, {"initial_delay": 0}, policy=lambda _: True)
            model = agents.OpenAIChatCompletionsModel("test-model", sdk)
            agent = agents.Agent("a", model=model, model_settings=agents.ModelSettings(retry=retry))
            await agents.Runner.run(guard_agent(agent, run), "Go")

    provider.faults = ["break"]
    asyncio.run(ask())
    broken, whole = spent(run)
    assert broken[1] > 0 and whole == TURN


def test_pydantic_ai_pays_for_each_fallback(provider, run, spent):
    async def ask():
        client = PydanticAi("chat", provider.url)
        async with client.sdk() as sdk:
            model = FallbackModel(*[client.model(sdk)] * 3)
            await pydantic_ai.Agent(model, capabilities=[CheckreinCapability(run)]).run("Go")

    provider.faults = [429, "break"]
    asyncio.run(ask())
    broken, whole = spent(run)
    assert broken[1] > 0 and whole == TURN


def test_the_model_of_another_middleware_is_paid_for(provider, run, spent):
    model = LangChain("chat", provider.url).model()
    summarize = SummarizationMiddleware(model, trigger=("messages", 3), keep=("messages", 1))
    graph = create_agent(model, middleware=[summarize, CheckreinMiddleware(run)])
    graph.invoke({"messages": [USER, {"role": "assistant", "content": "Which?"}] * 2 + [USER]})
    model.invoke("This one is outside the agent.")
    assert (len(provider.requests), spent(run)) == (3, [TURN] * 2)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_model_that_a_tool_calls_is_paid_for(is_async, provider, run, spent):
    model = LangChain("chat", provider.url).model()

    def refund():
        """Asks a model twice."""
        return [model.invoke("Go").text, [chunk.text for chunk in model.stream("Go")]]

    async def awaiting():
        """Asks a model twice."""
        return [(await model.ainvoke("Go")).text, [c.text async for c in model.astream("Go")]]

    awaiting.__name__ = "refund"
    guard = CheckreinMiddleware(run)
    llm = Llm({"amount": 1}).langchain()
    graph = create_agent(llm, [awaiting if is_async else refund], middleware=[guard])
    asyncio.run(graph.ainvoke(START)) if is_async else graph.invoke(START)
    assert spent(run) == [TURN] * 4


@pytest.mark.parametrize("order", [1, -1])
def test_a_retrying_middleware_cannot_hide_the_kill(order, provider, admin, agent, run):
    admin.agents.kill(agent)
    middleware = [ModelRetryMiddleware(initial_delay=0), CheckreinMiddleware(run)][::order]
    with pytest.raises(RunStopped):
        create_agent(LangChain("chat", provider.url).model(), middleware=middleware).invoke(START)
    assert provider.requests == []


def hosted_langchain(provider, run, **options):
    model, guard = LangChain("responses", provider.url).model(), CheckreinMiddleware(run, **options)
    create_agent(model, [{"type": "web_search_preview"}], middleware=[guard]).invoke(START)


def hosted_langgraph(provider, run, **options):
    model = LangChain("messages", provider.url).model()
    bound = model.bind_tools([{"type": "web_search_20250305", "name": "web_search"}])
    CheckreinMiddleware(run, **options).chat_model(bound).invoke([USER])


def hosted_agents(provider, run, **options):
    model = agents.OpenAIResponsesModel("test-model", Plain("responses", provider.url).sdk())
    agent = guard_agent(agents.Agent("a", model=model), run, **options)
    agent.tools.append(agents.WebSearchTool())
    asyncio.run(agents.Runner.run(agent, "Go"))


def hosted_pydantic_ai(provider, run, **options):
    client = PydanticAi("responses", provider.url)
    capabilities = [NativeTool(pydantic_ai.WebSearchTool()), CheckreinCapability(run, **options)]
    asyncio.run(pydantic_ai.Agent(client.model(client.sdk()), capabilities=capabilities).run("Go"))


@pytest.mark.parametrize(
    "ask", [hosted_langchain, hosted_langgraph, hosted_agents, hosted_pydantic_ai]
)
def test_a_tool_that_the_provider_runs_is_refused_unless_it_is_named(ask, provider, run):
    with pytest.raises(TypeError, match=r"provider_tools=\['web_search'\]"):
        ask(provider, run)
    assert provider.requests == []
    ask(provider, run, provider_tools=["web_search"])
    assert "web_search" in provider.requests[0]["tools"][0]["type"]


def test_a_prompts_size_covers_all_of_its_text_but_not_its_images():
    chance = random.Random(7)
    for _ in range(200):
        texts = ["".join(chance.choices("a1 é漢🙂", k=chance.randrange(9000))) for _ in range(3)]
        prompt = [{"content": texts[0]}, {"content": [{"text": texts[1]}, {"data": texts[2]}]}]
        assert size(prompt) > len("".join(texts).encode())
    assert size({"text": "A" * 10**6}) > 10**6
    for image in ({"url": "data:image/png;base64," + "A" * 10**6}, {"data": b"\0" * 10**6}):
        assert MEDIA_BYTES <= size(image) < MEDIA_BYTES + 20
