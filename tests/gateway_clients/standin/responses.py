"""OpenAI's Responses, with stored items and `previous_response_id`."""

import json
from collections.abc import Iterator

from .protocol import Protocol
from .script import AFTER_TEXT, THOUGHT, Answer, Call, Json, as_text, event, halves, new_id, require

# Each kind of call: the member that holds its arguments, and the events that stream them.
CALLS = {
    "function_call": ("arguments", "response.function_call_arguments"),
    "custom_tool_call": ("input", "response.custom_tool_call_input"),
}


def call_item(call: Call) -> Json:
    if isinstance(call.args, str):
        item = {"type": "custom_tool_call", "id": new_id("ctc_"), "input": call.args}
    else:
        item = {"type": "function_call", "id": new_id("fc_"), "arguments": json.dumps(call.args)}
    item |= {"call_id": new_id("call_"), "name": call.name, "status": "completed"}
    return item | ({"namespace": call.namespace} if call.namespace else {})


def same_item(sent: Json, made: Json) -> bool:
    """Clients may leave out the ids of what they send back."""
    if sent.get("id"):
        return sent["id"] == made["id"]
    return all(sent.get(member) == made.get(member) for member in ("call_id", "role"))


class Responses(Protocol):
    def limit(self) -> int | None:
        return self.body.get("max_output_tokens")

    def has_tools(self) -> bool:
        return super().has_tools() or any(i.get("type") == "additional_tools" for i in self.input())

    def input(self) -> list[Json]:
        given = self.body["input"]
        return [{"role": "user", "content": given}] if isinstance(given, str) else given

    def stored(self, stored_id: str):
        found = self.memory.get(("stored", stored_id))
        require(found, f"Nothing with id '{stored_id}' is stored.", 404)
        return found

    def conversation(self) -> list[Json]:
        previous = self.body.get("previous_response_id")
        items = list(self.stored(previous)) if previous else []
        for item in self.input():
            is_reference = item.get("type") == "item_reference" or item.keys() == {"id"}
            items.append(self.stored(item["id"]) if is_reference else item)
        return items

    def check(self) -> list[str]:
        require((self.limit() or 16) >= 16, "'max_output_tokens' is below 16.")
        items = self.conversation()
        ids = [item["id"] for item in items if item.get("id")]
        require(len(ids) == len(set(ids)), "Two items have one id.")
        waiting, results = [], []
        for before, item, after in zip([{}, *items], items, [*items[1:], {}], strict=False):
            kind = item.get("type", "message")
            if kind == "reasoning":
                self.check_reasoning(item, after)
            elif kind in CALLS:
                require(isinstance(item[CALLS[kind][0]], str), "Arguments are a string.")
                waiting.append((kind, item["call_id"]))
            elif kind.removesuffix("_output") in CALLS:
                call = (kind.removesuffix("_output"), item["call_id"])
                require(call in waiting, f"The result for {call} has no call before it.")
                waiting.remove(call)
                results.append(as_text(item["output"]))
            require(
                before.get("type") == "reasoning"
                or ("reasoned", item.get("id")) not in self.memory,
                f"Item '{item.get('id')}' came without its required 'reasoning' item.",
            )
        require(not waiting, f"These calls have no result: {waiting}")
        return results

    def check_reasoning(self, item: Json, after: Json) -> None:
        sealed = item.get("encrypted_content") or self.stored(item["id"])["encrypted_content"]
        require(("sealed", sealed) in self.memory, "The encrypted content cannot be verified.")
        own_id, follower = self.memory["sealed", sealed]
        require(item.get("id") in (None, own_id), "The encrypted content is another item's.")
        require(
            same_item(after, follower),
            f"Item '{own_id}' of type 'reasoning' came without its required following item.",
        )

    def reply(self, answer: Answer) -> Json:
        output = [call_item(call) for call in answer.calls]
        if answer.text or not output:
            part = {"type": "output_text", "text": answer.text, "annotations": [], "logprobs": []}
            message = {"type": "message", "id": new_id("msg_"), "role": "assistant"}
            output.insert(0, message | {"status": "completed", "content": [part]})
        reasoning = {
            "type": "reasoning",
            "id": new_id("rs_"),
            "summary": [{"type": "summary_text", "text": THOUGHT}],
            "encrypted_content": new_id("gAAAA"),
        }
        self.memory["sealed", reasoning["encrypted_content"]] = reasoning["id"], output[0]
        self.memory["reasoned", output[0]["id"]] = True
        output.insert(0, reasoning)

        response_id, used = new_id("resp_"), answer.usage
        stores = self.body.get("store") is not False
        if stores:
            self.memory["stored", response_id] = self.conversation() + output
            self.memory.update({("stored", item["id"]): item for item in output})
        return {
            "id": response_id,
            "object": "response",
            "created_at": 1_800_000_000,
            "model": self.body["model"],
            "status": "incomplete" if answer.truncated else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if answer.truncated else None,
            "error": None,
            "output": output,
            "parallel_tool_calls": True,
            "previous_response_id": self.body.get("previous_response_id"),
            "service_tier": "default",
            "store": stores,
            "tool_choice": self.body.get("tool_choice", "auto"),
            "tools": self.body.get("tools", []),
            "usage": {
                "input_tokens": used.input,
                "input_tokens_details": {"cached_tokens": used.cached, "cache_write_tokens": 0},
                "output_tokens": used.output,
                "output_tokens_details": {"reasoning_tokens": used.reasoning},
                "total_tokens": used.input + used.output,
            },
        }

    def stream(self, reply: Json) -> Iterator[str]:
        for number, (kind, members) in enumerate(response_events(reply)):
            yield event({"type": kind, "sequence_number": number} | members)
            if kind == "response.output_text.done":
                yield AFTER_TEXT


def response_events(reply: Json) -> Iterator[tuple[str, Json]]:
    empty = {"status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
    yield "response.created", {"response": reply | empty}
    yield "response.in_progress", {"response": reply | empty}
    for index, item in enumerate(reply["output"]):
        for kind, members in item_events(item):
            owner = {} if "item" in members else {"item_id": item["id"]}
            yield kind, {"output_index": index} | owner | members
    yield f"response.{reply['status']}", {"response": reply}


def item_events(item: Json) -> Iterator[tuple[str, Json]]:
    if item["type"] in CALLS:
        member, prefix = CALLS[item["type"]]
        yield "response.output_item.added", {"item": item | {member: "", "status": "in_progress"}}
        for half in halves(item[member]):
            yield f"{prefix}.delta", {"delta": half}
        yield f"{prefix}.done", {member: item[member], "name": item["name"]}
    else:
        if item["type"] == "reasoning":
            member, at = "summary", {"summary_index": 0}
            parts, texts = "response.reasoning_summary_part", "response.reasoning_summary_text"
        else:
            member, at = "content", {"content_index": 0, "logprobs": []}
            parts, texts = "response.content_part", "response.output_text"
        (part,) = item[member]
        yield "response.output_item.added", {"item": item | {member: []}}
        yield f"{parts}.added", at | {"part": part | {"text": ""}}
        for half in halves(part["text"]):
            yield f"{texts}.delta", at | {"delta": half}
        yield f"{texts}.done", at | {"text": part["text"]}
        yield f"{parts}.done", at | {"part": part}
    yield "response.output_item.done", {"item": item}
