"""A real model, whose streams llama.cpp writes. `run --llama` installs both."""

import json
import os
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import anthropic
import httpx
import openai
import pytest

from clients import REFUND
from gateway import REFUND_RULES, Agent, provider_urls, serve, wait_for

FOLDER = os.environ.get("LLAMA_FOLDER")
pytestmark = [
    pytest.mark.skipif(not FOLDER, reason="needs `run --llama`"),
    pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"]),
]

MODEL = "smollm2"
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
LIMIT = 16


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    command = [f"{FOLDER}/env/bin/llama-server", "--model", f"{FOLDER}/model.gguf"]
    command += ["--alias", MODEL, "--port", str(port), "--ctx-size", "2048", "--parallel", "1"]
    command += ["--temp", "0", "--threads", "1", "--no-cache-prompt", "--log-disable"]
    command += ["--chat-template-file", Path(__file__).with_name("llama") / "template.jinja"]

    def is_ready():
        assert server.poll() is None, "llama-server exited"
        with suppress(httpx.ConnectError):
            return httpx.get(f"{url}/health").is_success

    with subprocess.Popen(command) as server:
        try:
            wait_for(is_ready, "the model to load")
            yield url
        finally:
            server.kill()


@pytest.fixture(scope="module")
def gateway(llama, tmp_path_factory):
    """It is a compatible provider with no key, and also stands for OpenAI and Anthropic."""
    config = f'[providers.llama]\nbase_url = "{llama}/v1"\n'
    with serve(tmp_path_factory.mktemp("server"), llama, [MODEL], config) as gateway:
        gateway.urls["llama"] = f"{gateway.url}/gateway/llama/v1"
        yield gateway


@pytest.fixture
def direct(llama):
    return provider_urls(llama) | {"llama": f"{llama}/v1"}


def complete(urls, key, streams, **request):
    with openai.OpenAI(base_url=urls["llama"], api_key=key) as client:
        if not streams:
            return client.chat.completions.create(model=MODEL, **request)
        with client.chat.completions.stream(
            model=MODEL, stream_options={"include_usage": True}, **request
        ) as stream:
            return stream.until_done().current_completion_snapshot


def ask_chat(urls, key, streams):
    """Each of these gives the answer's text and its tokens."""
    reply = complete(urls, key, streams, messages=QUESTION, max_tokens=LIMIT)
    return reply.choices[0].message.content, reply.usage.total_tokens


def ask_responses(urls, key, streams):
    with openai.OpenAI(base_url=urls["openai"], api_key=key) as client:
        reply = client.responses.create(
            model=MODEL, input=QUESTION, max_output_tokens=LIMIT, stream=streams
        )
        if streams:
            reply = list(reply)[-1].response
    return reply.output_text, reply.usage.total_tokens


def ask_messages(urls, key, streams):
    request = {"model": MODEL, "messages": QUESTION, "max_tokens": LIMIT}
    with anthropic.Anthropic(base_url=urls["anthropic"], api_key=key) as client:
        if streams:
            with client.messages.stream(**request) as stream:
                reply = stream.get_final_message()
        else:
            reply = client.messages.create(**request)
    used = reply.usage
    cached = used.cache_read_input_tokens or 0
    return reply.content[0].text, used.input_tokens + cached + used.output_tokens


def force_refund(urls, key, streams, amount):
    """The model is small, so it is shown examples, and the schema leaves it only one call."""
    messages = []
    for example in (1, 2):
        function = {"name": "refund", "arguments": json.dumps({"amount": example})}
        call = {"id": f"call_{example}", "type": "function", "function": function}
        messages += [
            {"role": "user", "content": f"Refund {example}."},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": "paid"},
        ]
    only = {"type": "object", "properties": {"amount": {"enum": [amount]}}, "required": ["amount"]}
    request = {
        "messages": [*messages, {"role": "user", "content": f"Refund {amount}."}],
        "tools": [{"type": "function", "function": REFUND | {"parameters": only}}],
        "tool_choice": "required",
        "parallel_tool_calls": False,
    }
    (call,) = complete(urls, key, streams, max_tokens=60, **request).choices[0].message.tool_calls
    return json.loads(call.function.arguments)


each_protocol = pytest.mark.parametrize("ask", [ask_chat, ask_responses, ask_messages])


@each_protocol
def test_direct_answers_make_sense(direct, ask, streams):
    text, _ = ask(direct, "none", streams)
    assert "Paris" in text


@pytest.mark.parametrize("amount", [50, 900])
def test_direct_calls_are_made(direct, streams, amount):
    assert force_refund(direct, "none", streams, amount) == {"amount": amount}


@each_protocol
def test_an_answer_passes_unchanged_and_is_counted(gateway, direct, ask, streams):
    agent = Agent(gateway, max_usd=1)
    text, tokens = ask(gateway.urls, agent.key, streams)

    assert (text, tokens) == ask(direct, "none", streams)
    assert agent.run()["tokens"] == tokens


def test_an_allowed_call_is_delivered(gateway, streams):
    agent = Agent(gateway, tools=[REFUND_RULES])
    assert force_refund(gateway.urls, agent.key, streams, 50) == {"amount": 50}


def test_a_forced_call_that_is_blocked_is_an_error(gateway, streams):
    agent = Agent(gateway, tools=[REFUND_RULES])
    with pytest.raises(openai.APIError, match="exceeds the limit of 500"):
        force_refund(gateway.urls, agent.key, streams, 900)
    assert agent.run().calls("block")[0] == {"amount": 900}
