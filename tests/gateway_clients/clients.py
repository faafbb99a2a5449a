"""One conversation in each unmodified client, which is given only a base URL and a key.

Each client says `PROMPTS` in order, and runs `refund` whenever the model asks.
"""

import asyncio
import json
import subprocess
import threading
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import agents
import anthropic
import openai
from google import genai
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage
from langchain_openai import ChatOpenAI

agents.set_tracing_disabled(True)

PATIENCE = 30
PROMPTS = ["Refund my order.", "Thank you."]
MODELS = {"openai": "gpt-5.4-mini", "anthropic": "claude-haiku-4-5", "gemini": "gemini-3.5-flash"}
MOST_TURNS = 10
THINKING = {"max_tokens": 16_000, "thinking": {"type": "enabled", "budget_tokens": 10_000}}
REFUND = {"name": "refund", "description": "Refunds an amount."}
SCHEMA = {"type": "object", "properties": {"amount": {"type": "integer"}}, "required": ["amount"]}


class Failure(Exception):
    """An error of a client in another process."""

    def __init__(self, error, status):
        super().__init__(error)
        self.status_code = status


@dataclass
class Conversation:
    """Where a client is pointed, and what it has seen so far."""

    urls: dict[str, str]
    key: str
    streams: bool
    text: str = ""
    refunds: list[int] = field(default_factory=list)
    # The tool raises for this amount.
    failing_amount: int | None = None
    has_text: threading.Event = field(default_factory=threading.Event)
    ended: Future = field(default_factory=Future)

    def start(self, client):
        def talk():
            try:
                self.ended.set_result(client(self))
            except Exception as error:
                self.ended.set_exception(error)

        threading.Thread(target=talk, daemon=True).start()
        return self

    def finish(self):
        self.ended.result(PATIENCE)
        return self

    def error(self):
        error = self.ended.exception(PATIENCE)
        assert error, f"the client saw no error, and this text: {self.text!r}"
        return error

    def error_status(self):
        error = self.error()
        return getattr(error, "status_code", None) or getattr(error, "code", None)

    def show(self, text):
        if text:
            self.text += text
            self.has_text.set()

    def tool(self):
        def refund(amount: int) -> str:
            """Refunds an amount."""
            if amount == self.failing_amount:
                raise ValueError("The bank is closed.")
            self.refunds.append(amount)
            return f"paid {amount}"

        return refund

    def openai(self):
        return {"base_url": self.urls["openai"], "api_key": self.key}

    def anthropic(self):
        return {"base_url": self.urls["anthropic"], "api_key": self.key}


def tool_loop(turn):
    """`turn` extends the history, and says whether it ran a tool."""
    history = []
    for prompt in PROMPTS:
        history.append({"role": "user", "content": prompt})
        for _ in range(MOST_TURNS):
            if not turn(history):
                break


def openai_chat(talk):
    def turn(messages):
        tools = [{"type": "function", "function": REFUND | {"parameters": SCHEMA}}]
        request = {"model": MODELS["openai"], "messages": messages, "tools": tools}
        if talk.streams:
            with client.chat.completions.stream(**request) as stream:
                for event in stream:
                    talk.show(event.type == "content.delta" and event.delta)
                message = stream.get_final_completion().choices[0].message
        else:
            message = client.chat.completions.create(**request).choices[0].message
            talk.show(message.content)
        messages.append(message)
        for call in message.tool_calls or []:
            result = talk.tool()(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        return message.tool_calls

    with openai.OpenAI(**talk.openai()) as client:
        tool_loop(turn)


def openai_responses(talk, store):
    request = {"model": MODELS["openai"], "store": store}
    request["tools"] = [REFUND | {"type": "function", "parameters": SCHEMA}]

    def turn(items):
        if talk.streams:
            with client.responses.stream(input=items, **request) as stream:
                for event in stream:
                    talk.show(event.type == "response.output_text.delta" and event.delta)
                response = stream.get_final_response()
        else:
            response = client.responses.create(input=items, **request)
            talk.show(response.output_text)
        if store:
            request["previous_response_id"] = response.id
            items.clear()
        else:
            items += response.output
        calls = [item for item in response.output if item.type == "function_call"]
        for call in calls:
            result = talk.tool()(**json.loads(call.arguments))
            items.append(
                {"type": "function_call_output", "call_id": call.call_id, "output": result}
            )
        return calls

    with openai.OpenAI(**talk.openai()) as client:
        tool_loop(turn)


def anthropic_messages(talk):
    def turn(messages):
        tools = [REFUND | {"input_schema": SCHEMA}]
        request = {"model": MODELS["anthropic"], "messages": messages, "tools": tools, **THINKING}
        if talk.streams:
            with client.messages.stream(**request) as stream:
                for text in stream.text_stream:
                    talk.show(text)
                content = stream.get_final_message().content
        else:
            content = client.messages.create(**request).content
            talk.show("".join(block.text for block in content if block.type == "text"))
        messages.append({"role": "assistant", "content": content})
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": talk.tool()(**block.input)}
            for block in content
            if block.type == "tool_use"
        ]
        if results:
            messages.append({"role": "user", "content": results})
        return results

    with anthropic.Anthropic(**talk.anthropic()) as client:
        tool_loop(turn)


def google_genai(talk):
    """The SDK runs the tool and keeps the history by itself."""
    with genai.Client(api_key=talk.key, http_options={"base_url": talk.urls["gemini"]}) as client:
        config = {"tools": [talk.tool()], "thinking_config": {"include_thoughts": True}}
        chat = client.chats.create(model=MODELS["gemini"], config=config)
        for prompt in PROMPTS:
            if talk.streams:
                contents = (
                    chunk.candidates[0].content for chunk in chat.send_message_stream(prompt)
                )
            else:
                known = len(chat.get_history())
                chat.send_message(prompt)
                contents = chat.get_history()[known:]
            for content in contents:
                for part in content.parts if content.role == "model" else []:
                    talk.show(not part.thought and part.text)


def langchain(talk, model):
    agent, messages = create_agent(model(talk), [talk.tool()]), []
    config = {"recursion_limit": 2 * MOST_TURNS}
    for prompt in PROMPTS:
        state = {"messages": [*messages, {"role": "user", "content": prompt}]}
        if talk.streams:
            for mode, data in agent.stream(state, config, stream_mode=["messages", "values"]):
                if mode == "values":
                    messages = data["messages"]
                elif isinstance(data[0], AIMessage):
                    talk.show(data[0].text)
        else:
            messages = agent.invoke(state, config)["messages"]
            for message in messages[len(state["messages"]) :]:
                talk.show(isinstance(message, AIMessage) and message.text)


def langchain_openai(talk, **options):
    return ChatOpenAI(model=MODELS["openai"], **talk.openai(), **options)


def langchain_anthropic(talk):
    return ChatAnthropic(model=MODELS["anthropic"], **talk.anthropic(), **THINKING)


async def openai_agents(talk):
    async with openai.AsyncOpenAI(**talk.openai()) as client:
        model = agents.OpenAIResponsesModel(MODELS["openai"], client)
        agent = agents.Agent("clerk", model=model, tools=[agents.function_tool(talk.tool())])
        items = []
        for prompt in PROMPTS:
            items.append({"role": "user", "content": prompt})
            if talk.streams:
                result = agents.Runner.run_streamed(agent, items)
                async for event in result.stream_events():
                    data = event.type == "raw_response_event" and event.data
                    talk.show(data and data.type == "response.output_text.delta" and data.delta)
            else:
                result = await agents.Runner.run(agent, items)
                talk.show(agents.ItemHelpers.text_message_outputs(result.new_items))
            items = result.to_input_list()


@cache
def node():
    """One process serves every job, and ends with its input."""
    command = ["node", Path(__file__).with_name("ai_sdk.mjs")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, text=True, bufsize=1, **pipes), threading.Lock()


def ai_sdk(talk, provider):
    job = {"provider": provider, "urls": talk.urls, "key": talk.key, "streams": talk.streams}
    job |= {"prompts": PROMPTS, "models": MODELS, "most_turns": MOST_TURNS}
    job["thinking"] = THINKING["thinking"]["budget_tokens"]
    process, lock = node()
    with lock:
        print(json.dumps(job), file=process.stdin)
        while "done" not in (event := json.loads(process.stdout.readline())):
            if "error" in event:
                raise Failure(**event)
            if "refund" in event:
                talk.refunds.append(event["refund"])
            talk.show(event.get("text"))


CLIENTS = {
    "openai_chat": openai_chat,
    "openai_responses": partial(openai_responses, store=False),
    "openai_responses_stored": partial(openai_responses, store=True),
    "anthropic_messages": anthropic_messages,
    "google_gemini": google_genai,
    "langchain_chat": partial(langchain, model=partial(langchain_openai, use_responses_api=False)),
    "langchain_responses": partial(
        langchain, model=partial(langchain_openai, use_responses_api=True)
    ),
    "langchain_messages": partial(langchain, model=langchain_anthropic),
    "agents_responses": lambda talk: asyncio.run(openai_agents(talk)),
    "ai_sdk_chat": partial(ai_sdk, provider="chat"),
    "ai_sdk_responses": partial(ai_sdk, provider="responses"),
    "ai_sdk_messages": partial(ai_sdk, provider="anthropic"),
    "ai_sdk_gemini": partial(ai_sdk, provider="google"),
}
