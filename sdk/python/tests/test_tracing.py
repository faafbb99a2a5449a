"""`traceparent`, and the prompts and answers that `log_content` records."""

import asyncio
import gc
import json

import pytest
from opentelemetry import trace

from checkrein import Checkrein
from checkrein._content import CUT, MOST_CHARACTERS
from checkrein._steps import LEFT_OUT
from clients import CLIENTS, Plain
from conftest import logged
from frameworks import FRAMEWORK_LOOPS, USER
from models import Llm
from provider import WORD, Provider
from servers import KEY

# The clients that LangChain shares between models outlive each test's event loop.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")

GIVEN = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-00"
ACTIVE = f"00-{0xABC:032x}-{0xDE:016x}-01"
COUNTS = {"model": "test-model", "usage": {"input_tokens": 1000, "output_tokens": 0}}


@pytest.fixture(autouse=True, scope="module")
def collect_those_clients():
    yield
    gc.collect()


@pytest.fixture
def provider():
    with Provider() as provider:
        provider.words = 4
        yield provider


@pytest.fixture
def recorded(proxy, agent):
    with Checkrein(proxy.url, KEY, log_content=True) as client:
        yield client.agent_run(agent)


def test_a_run_starts_under_the_active_span(client, proxy, agent):
    span = trace.NonRecordingSpan(trace.SpanContext(0xABC, 0xDE, False, trace.TraceFlags(1)))
    client.agent_run(agent)
    with trace.use_span(span):
        for given in (None, GIVEN, "", f"{GIVEN}\r\nX-Other: 1"):
            run = client.agent_run(agent, traceparent=given)
    run.end()
    sent = [request["headers"]["traceparent"] for request in proxy.seen]
    assert sent == [None, ACTIVE, GIVEN, None, None, None]


@pytest.mark.parametrize("name", CLIENTS)
def test_each_client_records_its_prompt_and_answer(name, provider, recorded, admin, agent):
    kind, api = CLIENTS[name]
    client, usual = kind(api, provider.url), admin.agent_run(agent)

    async def talk(run):
        await client.ask(run)
        async for _ in client.stream(run):
            pass

    async def both():
        await talk(recorded)
        await talk(usual)

    asyncio.run(both())
    prompt = [{**USER, "content": "Go"} if name.startswith(("Agents", "Pydantic")) else USER]
    assert [(s.input, s.output) for s in logged(admin, recorded)] == [(prompt, WORD * 4)] * 2
    assert [(s.input, s.output) for s in logged(admin, usual)] == [(None, None)] * 2


@pytest.mark.parametrize("loop", FRAMEWORK_LOOPS)
def test_a_tools_call_and_result_stay_in_its_own_step(loop, recorded, admin):
    FRAMEWORK_LOOPS[loop](recorded, lambda _: "paid", Llm({"amount": 40}), {})
    first, call, last = logged(admin, recorded)
    assert (first.input, call.output, last.input, last.output) == ([USER], "paid", [USER], "Done")
    assert "40" not in json.dumps(first.output)


def test_a_long_prompt_keeps_its_end_and_no_media(provider, recorded, admin):
    image = {"type": "image", "source": {"type": "base64", "data": "AAAA"}}
    last = {"role": "user", "content": [image, {"type": "text", "text": "And this?"}]}
    with Plain("messages", provider.url).sdk(is_async=False) as sdk:
        for said in ("Hello", "x" * MOST_CHARACTERS):
            request = {"system": "Be brief", "messages": [{**USER, "content": said}, last]}
            recorded.call_model(sdk.messages.create, model="test-model", max_tokens=9, **request)
    short, long = ([each["content"] for each in step.input] for step in logged(admin, recorded))
    assert short == ["Be brief", "Hello", "And this?"]
    assert long == [CUT + "x" * (MOST_CHARACTERS - 9), "And this?"]


def test_a_response_that_is_handed_over_has_its_answer(recorded, admin):
    parts = [{"text": "Hmm", "thought": True}, {"text": "Yes"}]
    recorded.log_turn({**COUNTS, "candidates": [{"content": {"parts": parts}}]})
    recorded.log_turn({**COUNTS, "content": "x" * (MOST_CHARACTERS + 1)})
    recorded.log_turn({**COUNTS, "content": "Theirs"}, output="Mine")
    outputs = [step.output for step in logged(admin, recorded)]
    assert outputs == ["Yes", "x" * MOST_CHARACTERS + CUT, "Mine"]


def test_a_turn_is_charged_though_its_content_is_refused(provider, proxy, recorded, admin):
    proxy.fail("/steps", (413, {"code": "body_too_large"}), times=1)
    asyncio.run(Plain("chat", provider.url).ask(recorded))
    [step] = logged(admin, recorded)
    assert (step.input, step.output, step.cost_usd) == (LEFT_OUT, LEFT_OUT, 0.012)
