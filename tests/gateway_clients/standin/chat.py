"""OpenAI's Chat Completions."""

import json
from collections.abc import Iterator

from .protocol import Protocol
from .script import AFTER_TEXT, Answer, Json, as_text, event, halves, new_id, require


class Chat(Protocol):
    def limit(self) -> int | None:
        return self.body.get("max_completion_tokens")

    def check(self) -> list[str]:
        require(
            self.body.get("max_tokens") is None,
            "'max_tokens' is not supported with this model. Use 'max_completion_tokens'.",
        )
        require(
            self.streams() or self.body.get("stream_options") is None,
            "'stream_options' is only allowed when 'stream' is enabled.",
        )
        waiting: list[str] = []
        results = []
        for message in self.body["messages"]:
            if message["role"] == "tool":
                call_id = message["tool_call_id"]
                require(call_id in waiting, f"The result for {call_id} has no call before it.")
                waiting.remove(call_id)
                results.append(as_text(message["content"]))
                continue
            require(not waiting, f"These calls have no result: {waiting}")
            calls = message.get("tool_calls")
            require(calls != [], "'tool_calls' is an empty array.")
            require(calls or message.get("content") is not None, "A message has no content.")
            for call in calls or []:
                require(isinstance(call["function"]["arguments"], str), "Arguments are a string.")
                waiting.append(call["id"])
        require(not waiting, f"These calls have no result: {waiting}")
        return results

    def reply(self, answer: Answer) -> Json:
        message: Json = {"role": "assistant", "content": answer.text or None, "refusal": None}
        for call in answer.calls:
            function = {"name": call.name, "arguments": json.dumps(call.args)}
            made = {"id": new_id("call_"), "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(made)
        finish = "length" if answer.truncated else "tool_calls" if answer.calls else "stop"
        used = answer.usage
        return {
            "id": new_id("chatcmpl-"),
            "object": "chat.completion",
            "created": 1_800_000_000,
            "model": self.body["model"],
            "service_tier": "default",
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": {
                "prompt_tokens": used.input,
                "completion_tokens": used.output,
                "total_tokens": used.input + used.output,
                "prompt_tokens_details": {"cached_tokens": used.cached},
                "completion_tokens_details": {"reasoning_tokens": used.reasoning},
            },
        }

    def stream(self, reply: Json) -> Iterator[str]:
        (choice,) = reply["choices"]
        head = reply | {"object": "chat.completion.chunk", "choices": [], "usage": None}

        def chunk(finish: str | None = None, **delta: object) -> str:
            only = {"index": 0, "delta": delta, "finish_reason": finish}
            return event(head | {"choices": [only]})

        text = choice["message"]["content"]
        yield chunk(role="assistant", content="" if text else None, refusal=None)
        for half in halves(text or ""):
            yield chunk(content=half)
        yield AFTER_TEXT
        for index, call in enumerate(choice["message"].get("tool_calls", [])):
            opening = call | {"function": call["function"] | {"arguments": ""}}
            yield chunk(tool_calls=[{"index": index} | opening])
            for half in halves(call["function"]["arguments"]):
                yield chunk(tool_calls=[{"index": index, "function": {"arguments": half}}])
        yield chunk(choice["finish_reason"])
        if (self.body.get("stream_options") or {}).get("include_usage"):
            yield event(head | {"usage": reply["usage"]})
        yield "data: [DONE]\n\n"
