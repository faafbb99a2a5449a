"""Anthropic's Messages, where a thinking block is signed over all that precedes it."""

import hashlib
import json
from collections.abc import Iterator

from .protocol import Protocol
from .script import (
    AFTER_TEXT,
    THOUGHT,
    Answer,
    Json,
    Refusal,
    as_text,
    event,
    halves,
    new_id,
    require,
)

ERRORS = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
}
# Members of a block that the model does not read.
UNSIGNED = {"cache_control", "caller"}


def blocks(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def as_read(block: Json) -> Json:
    read = {name: value for name, value in block.items() if name not in UNSIGNED and value}
    if "content" in read:
        read["content"] = [as_read(inner) for inner in blocks(read["content"])]
    return read


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


class Messages(Protocol):
    def key(self) -> str:
        return self.headers.get("x-api-key") or super().key()

    def limit(self) -> int | None:
        return self.body["max_tokens"]

    def error(self, refusal: Refusal) -> Json:
        kind = ERRORS.get(refusal.status, "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": str(refusal)}}

    def thinking(self) -> Json:
        return self.body.get("thinking") or {"type": "disabled"}

    def check(self) -> list[str]:
        require("anthropic-version" in self.headers, "anthropic-version: header is required")
        if self.thinking()["type"] == "enabled":
            budget = self.thinking()["budget_tokens"]
            require(budget >= 1024, "thinking.budget_tokens: must be at least 1024")
            require(budget < self.limit(), "`max_tokens` must be above `thinking.budget_tokens`")
        require(self.body["messages"][-1]["role"] != "assistant", "This model takes no prefill.")
        self.check_signatures()

        waiting, seen, results = [], set(), []
        answering = False
        for role, block in self.conversation():
            require(block["type"] != "text" or block["text"].strip(), "A text block is empty.")
            if block["type"] == "tool_result":
                call_id = block["tool_use_id"]
                require(
                    role == "user" and call_id in waiting,
                    f"The result for {call_id} has no call before it.",
                )
                waiting.remove(call_id)
                results.append(as_text(block.get("content", "")))
            elif role != "assistant" or answering:
                require(not waiting, f"These calls have no result right after them: {waiting}")
            if block["type"] == "tool_use":
                require(isinstance(block["input"], dict), "tool_use.input must be an object")
                require(block["id"] not in seen, "tool_use ids must be unique")
                seen.add(block["id"])
                waiting.append(block["id"])
            answering = role != "assistant"
        require(not waiting, f"These calls have no result right after them: {waiting}")
        return results

    def conversation(self) -> Iterator[tuple[str, Json]]:
        """The API joins neighbouring messages of one role, so only the blocks matter."""
        for message in self.body["messages"]:
            require(message["content"] or message["role"] == "system", "A message is empty.")
            for block in blocks(message["content"]):
                yield message["role"], block

    def check_signatures(self) -> tuple[str, str | None]:
        """Gives the digest of the whole request, and its last signature.

        Thinking may be dropped from the start or the end, but not from between other thinking.
        """
        system = [as_read(block) for block in blocks(self.body.get("system") or [])]
        prefix = digest(system, [as_read(tool) for tool in self.body.get("tools") or []])
        last = None
        for role, block in self.conversation():
            if block["type"] != "thinking":
                prefix = digest(prefix, role, as_read(block))
                continue
            signed = self.memory.get(("signature", block.get("signature")))
            invalid = "Invalid `signature` in `thinking` block"
            require(signed and signed["thinking"] == block["thinking"], invalid)
            require(
                signed["prefix"] == prefix and last in (None, signed["follows"]),
                f"{invalid}. The block is bound to a different conversation.",
            )
            last = block["signature"]
        return prefix, last

    def reply(self, answer: Answer) -> Json:
        content: list[Json] = []
        if self.thinking()["type"] != "disabled":
            prefix, last = self.check_signatures()
            signature = new_id("Eq")
            signed = {"thinking": THOUGHT, "prefix": prefix, "follows": last}
            self.memory["signature", signature] = signed
            content.append({"type": "thinking", "thinking": THOUGHT, "signature": signature})
        if answer.text:
            content.append({"type": "text", "text": answer.text})
        for call in answer.calls:
            made = {"type": "tool_use", "id": new_id("toolu_"), "name": call.name}
            content.append(made | {"input": call.args})
        stop = "max_tokens" if answer.truncated else "tool_use" if answer.calls else "end_turn"
        used = answer.usage
        return {
            "id": new_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": self.body["model"],
            "content": content,
            "stop_reason": stop,
            "stop_sequence": None,
            "usage": {
                "input_tokens": used.input - used.cached,
                "cache_creation_input_tokens": 0,
                "cache_read_input_tokens": used.cached,
                "output_tokens": used.output,
                "service_tier": "standard",
            },
        }

    def stream(self, reply: Json) -> Iterator[str]:
        usage = reply["usage"]
        empty = {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
        yield event({"type": "message_start", "message": reply | empty})
        yield event({"type": "ping"})
        for index, block in enumerate(reply["content"]):
            opening, deltas = in_pieces(block)
            yield event({"type": "content_block_start", "index": index, "content_block": opening})
            for delta in deltas:
                yield event({"type": "content_block_delta", "index": index, "delta": delta})
            if block["type"] == "text":
                yield AFTER_TEXT
            yield event({"type": "content_block_stop", "index": index})
        stop = {"stop_reason": reply["stop_reason"], "stop_sequence": None}
        output = {"output_tokens": usage["output_tokens"]}
        yield event({"type": "message_delta", "delta": stop, "usage": output})
        yield event({"type": "message_stop"})


def in_pieces(block: Json) -> tuple[Json, list[Json]]:
    kind = block["type"]
    if kind == "tool_use":
        pieces = ["", *halves(json.dumps(block["input"]))]
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        return block | {"input": {}}, deltas
    deltas = [{"type": f"{kind}_delta", kind: half} for half in halves(block[kind])]
    if kind == "text":
        return block | {"text": ""}, deltas
    signing = {"type": "signature_delta", "signature": block["signature"]}
    return block | {"thinking": "", "signature": ""}, [*deltas, signing]
