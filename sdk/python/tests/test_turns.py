"""Adapters log what each call of the model used, once, and stop when that halts the run."""

import asyncio

import agents
import anthropic
import openai
import pydantic
import pydantic_ai
import pytest
from agents.testing import assistant_message, function_call
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy, StructuredOutputValidationError
from langchain_core.caches import InMemoryCache
from langchain_core.messages import AIMessage
from pydantic_ai.capabilities import Hooks
from pydantic_ai.exceptions import RetryModelRequest
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.providers.anthropic import AnthropicProvider

from checkrein import BudgetExhausted, Checkrein, RunStopped, Unavailable
from checkrein.adapters.anthropic import guard_anthropic_tool_uses
from checkrein.adapters.langchain import CheckreinMiddleware
from checkrein.adapters.openai import guard_openai_response, guard_openai_tool_calls
from checkrein.adapters.openai_agents import guard_agent, guard_tools
from checkrein.adapters.pydantic_ai import CheckreinCapability
from conftest import logged
from frameworks import FRAMEWORK_LOOPS, LOOPS, USER, typed
from models import Counts, FakeChat, Llm
from servers import KEY

SMALL = {"amount": 40}
TURN = (10_500, 0.012)
every_adapter = pytest.mark.parametrize("loop", LOOPS)
every_framework = pytest.mark.parametrize("loop", FRAMEWORK_LOOPS)


@pytest.fixture
def run(admin, agent):
    return admin.agent_run(agent, max_usd=1)


@pytest.fixture
def paid():
    return []


@pytest.fixture
def drive(loop, paid):
    def drive(run, llm, **options):
        return LOOPS[loop](run, lambda amount: paid.append(amount) or "paid", llm, options)

    return drive


@pytest.fixture
def turns(admin):
    return lambda run: [
        (step.tokens, step.cost_usd) for step in logged(admin, run) if step.type == "llm_turn"
    ]


@every_adapter
@pytest.mark.parametrize(
    ("counts", "turn"),
    [
        (Counts(), TURN),
        (Counts(fresh=1000, cached=0, text=100, reasoning=900), (2000, 0.01)),
        (Counts(fresh=1000, written=1000), (10_500, 0.014)),
    ],
    ids=["cached", "thinking", "cache_write"],
)
def test_each_turn_is_counted_and_priced_once(counts, turn, drive, admin, run, turns):
    assert drive(run, Llm(SMALL, counts=counts)) == "paid"
    assert [step.type for step in logged(admin, run)] == ["llm_turn", "tool_call", "llm_turn"]
    assert turns(run) == [turn] * 2


@every_adapter
def test_a_turn_that_spends_the_budget_stops_its_tools_and_the_loop(drive, admin, agent, paid):
    llm = Llm(SMALL)
    with pytest.raises(RunStopped) as stop:
        drive(admin.agent_run(agent, max_usd=0.012), llm)
    assert (stop.value.halt_reason, paid, len(llm.requests)) == ("budget_usd", [], 1)


@every_adapter
def test_a_final_answer_that_spends_the_budget_is_still_given(drive, admin, agent):
    run = admin.agent_run(agent, max_usd=0.02)
    assert (drive(run, Llm(SMALL)), run.halt_reason) == ("paid", "budget_usd")


@every_adapter
@pytest.mark.parametrize(
    ("model", "tokens"), [({"name": "house-7b"}, 10_500), ({"counts": None}, 0)], ids=str
)
def test_a_turn_without_a_price_or_usage_is_never_free(model, tokens, drive, admin, run, paid):
    with pytest.raises(RunStopped) as stop:
        drive(run, Llm(SMALL, **model))
    assert (stop.value.halt_reason, paid) == ("unpriced_usage", [])
    assert admin.get_agent_run(run.id).tokens == tokens


@every_framework
def test_each_turn_can_be_reserved_and_renamed(drive, admin, run, turns):
    drive(run, Llm(SMALL, name="deployment-7"), reserve={"cost_usd": 0.9}, model="test-model")
    assert (turns(run), admin.resume_agent_run(run.id).reservations) == ([TURN] * 2, [])


@every_framework
def test_a_turn_that_does_not_fit_is_not_made(drive, run):
    llm = Llm(SMALL)
    with pytest.raises(BudgetExhausted):
        drive(run, llm, reserve={"cost_usd": 1})
    assert (len(llm.requests), run.halted) == (1, False)


@every_framework
def test_a_call_that_breaks_is_charged_an_estimate(drive, admin, run, turns):
    with pytest.raises(ConnectionResetError):
        drive(run, Llm(SMALL, breaks=True), reserve={"cost_usd": 0.5})
    [(tokens, cost)] = turns(run)
    assert tokens > 0 and 0 < cost < 0.5 and admin.get_agent_run(run.id).reserved.usd == 0


@every_framework
def test_without_a_hold_the_brakes_are_still_checked(drive, admin, agent, run):
    llm = Llm(SMALL)
    admin.agents.kill(agent)
    with pytest.raises(RunStopped):
        drive(run, llm, reserve=False)
    assert llm.requests == []


@every_framework
def test_an_unlogged_turn_holds_back_tools_and_the_model(drive, proxy, agent, paid, turns):
    with Checkrein(proxy.url, KEY, max_retries=0) as client:
        run, llm = client.agent_run(agent), Llm(SMALL)
        proxy.fail("/steps", "lose_reply")
        with pytest.raises(Unavailable):
            drive(run, llm)
        proxy.heal()
    assert (paid, len(llm.requests), turns(run)) == ([], 1, [TURN])


def test_the_anthropic_adapter_logs_no_turn_that_the_program_has_logged(run, ledger, turns):
    reply = Llm(SMALL).anthropic().messages.create(model="m", max_tokens=9, messages=[USER])
    run.log_step("llm_turn", model=reply.model, usage=reply.usage)
    for given in (reply, reply.content):
        guard_anthropic_tool_uses(run, given, ledger)
    assert (ledger, turns(run)) == ([SMALL] * 2, [TURN])


def test_what_an_adapter_cannot_read_is_refused(run, ledger):
    reply = Llm(SMALL).openai().chat.completions.create(model="m", messages=[USER])
    with pytest.raises(TypeError, match="whole response"):
        guard_openai_tool_calls(run, reply.choices[0].message.tool_calls, ledger)
    with pytest.raises(TypeError, match="cannot find tool calls in a ChatCompletion"):
        guard_openai_response(run, reply, ledger)
    with pytest.raises(ValueError, match="log_turns"):
        CheckreinMiddleware(log_turns=False, reserve={"tokens": 1})


def test_a_reply_that_settled_a_hold_is_not_logged_again(run, ledger, turns):
    create = Llm(SMALL).openai().responses.create
    reply = run.with_reservation(lambda: create(model="m", input=[USER]), cost_usd=0.5)
    guard_openai_response(run, reply, ledger)
    assert (ledger, turns(run)) == ([SMALL], [TURN])


def said(**usage):
    usage = Counts().langchain() | usage
    return AIMessage("no", response_metadata={"model": "test-model"}, usage_metadata=usage)


@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        ({"input_token_details": {"flex_cache_read": 8000, "flex": 2000}}, 0.012),
        (
            {"input_token_details": {"cache_creation": 0, "ephemeral_5m_input_tokens": 10_000}},
            0.044,
        ),
        (
            {"input_token_details": {"cache_creation": 1000, "ephemeral_1h_input_tokens": 1000}},
            0.026,
        ),
        ({"output_tokens": 100}, 0.012),
    ],
    ids=["service tier", "by lifetime", "by lifetime and summed", "reasoning only in the total"],
)
def test_langchains_providers_each_count_in_their_own_way(usage, cost, run, turns):
    CheckreinMiddleware(run).chat_model(FakeChat(messages=iter([said(**usage)]))).invoke("Go")
    assert turns(run) == [(10_500, cost)]


def test_an_answer_from_langchains_cache_is_free(run, turns):
    model = FakeChat(messages=iter([said()]), cache=InMemoryCache())
    for _ in range(2):
        CheckreinMiddleware(run).chat_model(model).invoke("Go")
    assert turns(run) == [TURN, (0, 0)]


def test_langchain_output_that_fails_its_schema_is_paid_for(run, turns):
    shape = ProviderStrategy(pydantic.create_model("Answer", amount=float))
    model = FakeChat(messages=iter([said()]))
    graph = create_agent(model, response_format=shape, middleware=[CheckreinMiddleware(run)])
    with pytest.raises(StructuredOutputValidationError):
        graph.invoke({"messages": [USER]})
    assert turns(run) == [TURN]


def pydantic_agent(model, run, *capabilities, **options):
    capabilities = [CheckreinCapability(run, **options), *capabilities]
    return pydantic_ai.Agent(model, tools=[typed(str)], capabilities=capabilities)


def test_pydantic_ai_counts_anthropics_cache_once(run, turns):
    client = Llm(SMALL, counts=Counts(fresh=1000, written=1000)).anthropic(anthropic.AsyncAnthropic)
    model = AnthropicModel("claude-haiku-4-5", provider=AnthropicProvider(anthropic_client=client))
    asyncio.run(pydantic_agent(model, run).run("Go", model_settings={"max_tokens": 9}))
    assert turns(run) == [(10_500, 0.014)] * 2


def test_responses_that_a_fallback_model_rejects_are_paid_for(run, turns):
    def is_poor(response: ModelResponse) -> bool:
        return response.model_name == "test-model-20270101"

    poor = Llm(SMALL, name="test-model-20270101").pydantic_ai()
    model = FallbackModel(poor, Llm(SMALL).pydantic_ai(), fallback_on=is_poor)
    asyncio.run(pydantic_agent(model, run).run("Go"))
    assert turns(run) == [TURN] * 4


@pytest.mark.parametrize("streams", [False, True])
def test_a_response_that_a_capability_rejects_is_paid_for_once(streams, admin, run):
    async def words(*_):
        yield "Done"

    async def reject_the_first(ctx, *, request_context, response):
        if not rejected:
            rejected.append(response)
            raise RetryModelRequest
        return response

    async def listen(_, events):
        async for _ in events:
            pass

    rejected, model = [], Llm(SMALL).pydantic_ai()
    if streams:
        model = FunctionModel(stream_function=words, model_name="test-model")
    agent = pydantic_agent(model, run, Hooks(after_model_request=reject_the_first))
    result = asyncio.run(agent.run("Go", event_stream_handler=listen if streams else None))
    assert rejected and admin.get_agent_run(run.id).tokens == result.usage.total_tokens > 0


def test_a_pydantic_ai_stream_that_is_cut_short_is_charged(admin, run):
    async def words(*_):
        for word in ("one ", "two ", "three"):
            yield word

    async def read(whole):
        async with agent.run_stream("Go") as result:
            async for _ in result.stream_text(debounce_by=None):
                if not whole:
                    await result.cancel()
                    break

    model = FunctionModel(stream_function=words, model_name="test-model")
    agent = pydantic_agent(model, run, reserve={"cost_usd": 0.4})
    asyncio.run(read(whole=True))
    trace = admin.get_agent_run(run.id)
    assert trace.usd > 0 and trace.reserved.usd == 0
    asyncio.run(read(whole=False))
    after = admin.get_agent_run(run.id)
    assert after.usd > trace.usd and after.reserved.usd == 0


def test_openai_agents_reads_a_real_models_name_and_usage(run, turns):
    model = agents.OpenAIChatCompletionsModel("test-model", Llm(SMALL).openai(openai.AsyncOpenAI))
    agent = agents.Agent("support", model=model, tools=[agents.function_tool(typed(str))])
    asyncio.run(agents.Runner.run(guard_agent(agent, run), "Go"))
    assert turns(run) == [TURN] * 2


@pytest.mark.parametrize("link", [lambda agent: agent, agents.handoff], ids=["agent", "handoff"])
def test_guarding_follows_handoffs_and_keeps_the_agents_own_hooks(link, admin, run, paid, turns):
    class Own(agents.AgentHooks):
        async def on_llm_end(self, *_):
            heard.append("turn")

        async def on_end(self, *_):
            heard.append("end")

    heard, tools = [], [agents.function_tool(typed(paid.append))]
    billing = agents.Agent("billing", model=Llm({"amount": -1}).agents(), tools=tools, hooks=Own())
    transfer = Llm({}).agents(function_call("transfer_to_billing", {}, call_id="h"))
    desk = agents.Agent("desk", model=transfer, handoffs=[link(billing)])
    billing.handoffs = [link(desk)]
    asyncio.run(agents.Runner.run(guard_agent(desk, run), "Go"))
    assert (paid, turns(run), heard) == ([], [TURN] * 3, ["turn", "turn", "end"])


def test_guarding_an_agent_twice_counts_once(admin, run):
    tools = guard_tools([agents.function_tool(typed(str))], run)
    agent = agents.Agent("support", model=Llm(SMALL).agents(), tools=tools)
    asyncio.run(agents.Runner.run(guard_agent(guard_agent(agent, run), run), "Go"))
    assert [step.type for step in logged(admin, run)] == ["llm_turn", "tool_call", "llm_turn"]


def test_a_turn_is_priced_as_the_model_that_a_run_config_sets(run, turns):
    config = agents.RunConfig(model=Llm({}).agents(assistant_message("Done")))
    agent = guard_agent(agents.Agent("a", model="gpt-5.4"), run)
    asyncio.run(agents.Runner.run(agent, "Go", run_config=config))
    assert turns(run) == [TURN]
