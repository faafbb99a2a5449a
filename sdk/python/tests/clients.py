"""Each way to call a model under a run, with the real clients, pointed at `Provider`.

`ask` makes one call. `stream` is an async generator with an item for each piece of text.
"""

import asyncio
from contextlib import aclosing, closing
from dataclasses import dataclass

import agents
import anthropic
import openai
import pydantic_ai
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from checkrein.adapters.langchain import CheckreinMiddleware
from checkrein.adapters.openai_agents import guard_agent
from checkrein.adapters.pydantic_ai import CheckreinCapability
from frameworks import USER
from provider import WORD

START = {"messages": [USER]}


@dataclass
class Client:
    api: str
    url: str
    name: str = "test-model"

    def __post_init__(self):
        self.settings = {"api_key": "fake", "base_url": self.url, "max_retries": 0}

    def sdk(self, is_async=True):
        module = anthropic if self.api == "messages" else openai
        kind = "Async" * is_async + ("Anthropic" if self.api == "messages" else "OpenAI")
        return getattr(module, kind)(**self.settings)


class Plain(Client):
    def _call(self, run, sdk, **more):
        if self.api == "responses":
            return run.call_model(sdk.responses.create, model=self.name, input=[USER], **more)
        if self.api == "chat":
            return run.call_model(sdk.chat.completions.create, model=self.name, **START, **more)
        return run.call_model(
            sdk.messages.create, model=self.name, max_tokens=9000, **START, **more
        )

    async def ask(self, run):
        async with self.sdk() as sdk:
            await self._call(run.as_async(), sdk)

    async def stream(self, run):
        async with (
            self.sdk() as sdk,
            aclosing(await self._call(run.as_async(), sdk, stream=True)) as events,
        ):
            async for event in events:
                if WORD in str(event):
                    yield


class PlainSync(Plain):
    async def ask(self, run):
        with self.sdk(is_async=False) as sdk:
            self._call(run, sdk)

    async def stream(self, run):
        with self.sdk(is_async=False) as sdk, closing(self._call(run, sdk, stream=True)) as events:
            for event in events:
                if WORD in str(event):
                    yield


class Metered(Client):
    """The helpers of a metered client, which send their requests only once they are entered."""

    def _resource(self, run, sdk):
        own = run.meter(sdk).with_options(timeout=99)
        if self.api == "responses":
            return own.responses, {"model": self.name, "input": [USER]}
        if self.api == "chat":
            return own.chat.completions, {"model": self.name, **START}
        return own.messages, {"model": self.name, "max_tokens": 9000, **START}

    def _is_word(self, event):
        return event.type in ("text", "content.delta", "response.output_text.delta")

    async def ask(self, run):
        async with self.sdk() as sdk:
            resource, request = self._resource(run, sdk)
            await resource.with_raw_response.create(**request)

    async def stream(self, run):
        async with self.sdk() as sdk:
            resource, request = self._resource(run, sdk)
            async with resource.stream(**request) as events:
                async for event in events:
                    if self._is_word(event):
                        yield


class MeteredSync(Metered):
    async def ask(self, run):
        with self.sdk(is_async=False) as sdk:
            resource, request = self._resource(run, sdk)
            with resource.with_streaming_response.create(**request) as response:
                assert response.parse().id == "r1"

    async def stream(self, run):
        with self.sdk(is_async=False) as sdk:
            resource, request = self._resource(run, sdk)
            with resource.stream(**request) as events:
                for _ in filter(self._is_word, events):
                    yield


class LangChain(Client):
    def model(self):
        if self.api == "messages":
            return ChatAnthropic(model=self.name, max_tokens=9000, **self.settings)
        return ChatOpenAI(
            model=self.name, use_responses_api=self.api == "responses", **self.settings
        )

    def graph(self, run):
        return create_agent(self.model(), middleware=[CheckreinMiddleware(run)])

    async def ask(self, run):
        await self.graph(run).ainvoke(START)

    async def stream(self, run):
        async with aclosing(self.graph(run).astream(START, stream_mode="messages")) as chunks:
            async for chunk, _ in chunks:
                if chunk.text:
                    yield


class LangChainSync(LangChain):
    async def ask(self, run):
        self.graph(run).invoke(START)

    async def stream(self, run):
        with closing(self.graph(run).stream(START, stream_mode="messages")) as chunks:
            for chunk, _ in chunks:
                if chunk.text:
                    yield


class Agents(Client):
    """The model comes from the `RunConfig`, which the agent knows nothing of."""

    def _arguments(self, run, sdk):
        provider = agents.OpenAIProvider(openai_client=sdk, use_responses=self.api == "responses")
        config = agents.RunConfig(model=self.name, model_provider=provider)
        agent = guard_agent(agents.Agent("support"), run)
        return {"starting_agent": agent, "input": "Go", "run_config": config}

    async def ask(self, run):
        async with self.sdk() as sdk:
            await agents.Runner.run(**self._arguments(run, sdk))

    async def stream(self, run):
        async with self.sdk() as sdk:
            result = agents.Runner.run_streamed(**self._arguments(run, sdk))
            try:
                async with aclosing(result.stream_events()) as events:
                    async for event in events:
                        if getattr(getattr(event, "data", None), "delta", None):
                            try:
                                yield
                            except GeneratorExit:
                                result.cancel()
                                raise
            finally:
                await asyncio.wait([result.run_loop_task])


class PydanticAi(Client):
    def model(self, sdk):
        if self.api == "messages":
            return AnthropicModel(self.name, provider=AnthropicProvider(anthropic_client=sdk))
        kind = OpenAIChatModel if self.api == "chat" else OpenAIResponsesModel
        return kind(self.name, provider=OpenAIProvider(openai_client=sdk))

    def agent(self, run, sdk):
        return pydantic_ai.Agent(self.model(sdk), capabilities=[CheckreinCapability(run)])

    async def ask(self, run):
        async with self.sdk() as sdk:
            await self.agent(run, sdk).run("Go")

    async def stream(self, run):
        async with self.sdk() as sdk, self.agent(run, sdk).run_stream("Go") as result:
            async for _ in result.stream_text(delta=True, debounce_by=None):
                try:
                    yield
                except GeneratorExit:
                    return


CLIENTS = {
    f"{kind.__name__}-{api}": (kind, api)
    for kind in (
        Plain,
        PlainSync,
        Metered,
        MeteredSync,
        LangChain,
        LangChainSync,
        Agents,
        PydanticAi,
    )
    for api in ("chat", "responses", "messages")
    if (kind, api) != (Agents, "messages")
}
