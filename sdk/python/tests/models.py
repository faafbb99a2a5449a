"""One fake model, in each framework's form. It calls `refund` once and then says "Done"."""

import json
from dataclasses import dataclass, field

import agents
import anthropic
import httpx2
import openai
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage


@dataclass
class Counts:
    """No token is in two of these. By default they come to 10,500 tokens and $0.012."""

    fresh: int = 2000
    cached: int = 8000
    written: int = 0
    text: int = 100
    reasoning: int = 400

    def __post_init__(self):
        self.input = self.fresh + self.cached + self.written
        self.output = self.text + self.reasoning

    def anthropic(self):
        return {
            "input_tokens": self.fresh,
            "cache_read_input_tokens": self.cached,
            "cache_creation_input_tokens": self.written,
            "output_tokens": self.output,
            "output_tokens_details": {"thinking_tokens": self.reasoning},
        }

    def openai(self, input="input_tokens", output="output_tokens"):
        return {
            input: self.input,
            f"{input}_details": {"cached_tokens": self.cached, "cache_write_tokens": self.written},
            output: self.output,
            f"{output}_details": {"reasoning_tokens": self.reasoning},
            "total_tokens": self.input + self.output,
        }

    def langchain(self):
        return {
            "input_tokens": self.input,
            "input_token_details": {"cache_read": self.cached, "cache_creation": self.written},
            "output_tokens": self.output,
            "output_token_details": {"reasoning": self.reasoning},
            "total_tokens": self.input + self.output,
        }

    def pydantic_ai(self):
        return RequestUsage(
            input_tokens=self.input,
            cache_read_tokens=self.cached,
            cache_write_tokens=self.written,
            output_tokens=self.output,
            output_reasoning_tokens=self.reasoning,
        )


class FakeChat(GenericFakeChatModel):
    model_name: str = "test-model"

    def bind_tools(self, tools, **_):
        return self


@dataclass
class Llm:
    args: dict
    name: str = "test-model"
    #: None for a provider that reports no usage.
    counts: Counts | None = field(default_factory=Counts)
    breaks: bool = False
    requests: list = field(default_factory=list)

    def _asked(self, request):
        self.requests.append(request)
        if self.breaks:
            raise ConnectionResetError("the stream broke")

    def _client(self, sdk, answer):
        def respond(request):
            body = json.loads(request.content)
            self._asked(body)
            *earlier, last = body.get("messages") or body["input"]
            reply = answer(
                body, not earlier and last.get("role") == "user" and "c1" not in str(last)
            )
            return httpx2.Response(200, json={"id": "r1", "model": self.name, **reply})

        kind = httpx2.AsyncClient if sdk.__name__.startswith("Async") else httpx2.Client
        http = kind(transport=httpx2.MockTransport(respond))
        return sdk(api_key="fake", base_url="http://127.0.0.1", http_client=http, max_retries=0)

    def anthropic(self, sdk=anthropic.Anthropic):
        def answer(_, is_first):
            call = {"type": "tool_use", "id": "c1", "name": "refund", "input": self.args}
            content = [{"type": "text", "text": "Done"}] + [call] * is_first
            usage = self.counts and self.counts.anthropic()
            why = "tool_use" if is_first else "end_turn"
            return {"role": "assistant", "content": content, "usage": usage, "stop_reason": why}

        return self._client(sdk, answer)

    def openai(self, sdk=openai.OpenAI):
        def answer(request, is_first):
            function = {"name": "refund", "arguments": json.dumps(self.args)}
            if "input" in request:
                call = {"type": "function_call", "call_id": "c1", **function}
                output = [{"type": "reasoning", "id": "r"}] + [call] * is_first
                return {"output": output, "usage": self.counts and self.counts.openai()}
            call = {"id": "c1", "type": "function", "function": function}
            said = {"tool_calls": [call]} if is_first else {"content": "Done"}
            usage = self.counts and self.counts.openai("prompt_tokens", "completion_tokens")
            return {"choices": [{"message": {"role": "assistant", **said}}], "usage": usage}

        return self._client(sdk, answer)

    def agents(self, *outputs):
        def step(output):
            def respond(call):
                self._asked(call)
                usage = agents.Usage(requests=1, **(self.counts.openai() if self.counts else {}))
                return ModelStep([output], usage=usage)

            return ModelStep(responder=respond)

        script = function_call("refund", self.args, call_id="c1"), assistant_message("Done")
        model = ScriptedModel(map(step, outputs or script))
        model.model = self.name
        return model

    def langchain(self):
        def messages():
            for calls in ([{"name": "refund", "args": self.args, "id": "c1"}], []):
                self._asked(calls)
                yield AIMessage(
                    "" if calls else "Done",
                    tool_calls=calls,
                    response_metadata={"model_name": self.name},
                    usage_metadata=self.counts and self.counts.langchain(),
                )

        return FakeChat(messages=messages(), model_name=self.name)

    def pydantic_ai(self):
        def respond(messages, _):
            self._asked(messages)
            part = ToolCallPart("refund", self.args) if len(messages) == 1 else TextPart("Done")
            usage = (
                self.counts.pydantic_ai() if self.counts else RequestUsage(unmeasured_requests=1)
            )
            return ModelResponse([part], usage=usage)

        return FunctionModel(respond, model_name=self.name)
