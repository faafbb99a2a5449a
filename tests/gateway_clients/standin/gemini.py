"""Gemini's `generateContent`, where the first of a turn's calls carries a signature."""

import base64
import json
import secrets
from collections.abc import Iterator
from itertools import groupby

from .protocol import Protocol
from .script import AFTER_TEXT, THOUGHT, Answer, Json, Refusal, as_text, halves, new_id, require

STATUSES = {401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 404: "NOT_FOUND"}
# Google documents this value for calls that the model did not make.
UNSIGNED = b"skip_thought_signature_validator"


def member(of: Json, name: str):
    """The API takes each name in camel case or in snake case."""
    snake = "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in name)
    return of.get(name, of.get(snake))


def members(parts: list[Json], name: str) -> list[Json]:
    return [member(part, name) for part in parts if member(part, name)]


class Gemini(Protocol):
    most_output_tokens = 65_536

    def key(self) -> str:
        return self.headers.get("x-goog-api-key", "")

    def streams(self) -> bool:
        return ":streamGenerateContent" in self.path

    def config(self) -> Json:
        return member(self.body, "generationConfig") or {}

    def limit(self) -> int | None:
        return member(self.config(), "maxOutputTokens")

    def error(self, refusal: Refusal) -> Json:
        status = STATUSES.get(refusal.status, "INVALID_ARGUMENT")
        return {"error": {"code": refusal.status, "message": str(refusal), "status": status}}

    def check(self) -> list[str]:
        require(not self.streams() or "alt=sse" in self.path, "The stand-in streams only as SSE.")
        contents = self.body["contents"]
        require(all(content.get("parts") for content in contents), "A content has no parts.")
        # Google's SDK sends a streamed turn back as one content for each chunk.
        turns = [
            (role, [part for content in same for part in content["parts"]])
            for role, same in groupby(contents, lambda content: content.get("role", "user"))
        ]
        require(turns[-1][0] == "user", "The last turn must be the user's.")
        waiting, unsigned, results = [], [], []
        for role, parts in turns:
            if role == "model":
                waiting = members(parts, "functionCall")
                for signature in members(parts, "thoughtSignature"):
                    self.check_signature(signature)
                first = next((part for part in parts if member(part, "functionCall")), None)
                if first and not member(first, "thoughtSignature"):
                    unsigned.append(waiting[0]["name"])
                continue
            for response in members(parts, "functionResponse"):
                call = next((call for call in waiting if answers(response, call)), None)
                require(call, f"The result for {response['name']} has no call before it.")
                waiting.remove(call)
                results.append(as_text(response["response"]))
            require(not waiting, f"These calls have no result: {waiting}")
            # Signatures are required only since the user last spoke.
            if not members(parts, "functionResponse"):
                unsigned = []
        require(not unsigned, f"These calls are missing a thought_signature: {unsigned}")
        return results

    def check_signature(self, signature: str) -> None:
        # Both alphabets of base64 are valid, and Google's SDK changes one for the other.
        raw = base64.urlsafe_b64decode(signature + "==")
        known = ("signature", raw) in self.memory or UNSIGNED in (raw, signature.encode())
        require(known, "Corrupted thought signature.")

    def reply(self, answer: Answer) -> Json:
        parts: list[Json] = []
        if member(member(self.config(), "thinkingConfig") or {}, "includeThoughts"):
            parts.append({"text": THOUGHT, "thought": True})
        if answer.text:
            parts.append({"text": answer.text})
        calls = [
            {"functionCall": {"name": call.name, "args": call.args, "id": new_id("")}}
            for call in answer.calls
        ]
        # These first bytes are written differently in the two alphabets.
        raw = b"\xfb\xff\xfe" + secrets.token_bytes(16)
        self.memory["signature", raw] = True
        signed = calls[0] if calls else parts[-1]
        signed["thoughtSignature"] = base64.b64encode(raw).decode()
        used = answer.usage
        candidate = {
            "content": {"role": "model", "parts": parts + calls},
            "finishReason": "MAX_TOKENS" if answer.truncated else "STOP",
            "index": 0,
        }
        return {
            "candidates": [candidate],
            "usageMetadata": {
                "promptTokenCount": used.input,
                "cachedContentTokenCount": used.cached,
                "candidatesTokenCount": used.output - used.reasoning,
                "thoughtsTokenCount": used.reasoning,
                "totalTokenCount": used.input + used.output,
            },
            "modelVersion": self.path.rpartition("/")[2].partition(":")[0],
            "responseId": new_id(""),
        }

    def stream(self, reply: Json) -> Iterator[str]:
        (candidate,) = reply["candidates"]
        prompt = reply["usageMetadata"]["promptTokenCount"]
        so_far = {"promptTokenCount": prompt, "totalTokenCount": prompt}

        def chunk(part: Json, usage: Json = so_far, **finish: str) -> str:
            only = {"content": {"role": "model", "parts": [part]}, "index": 0} | finish
            data = reply | {"candidates": [only], "usageMetadata": usage}
            return f"data: {json.dumps(data)}\r\n\r\n"

        closing = {"text": ""}
        for part in candidate["content"]["parts"]:
            if "text" not in part or part.get("thought"):
                yield chunk(part)
                continue
            for half in halves(part["text"]):
                yield chunk({"text": half})
            yield AFTER_TEXT
            # The signature of a text comes last, in a part of its own.
            closing = part | closing
        yield chunk(closing, reply["usageMetadata"], finishReason=candidate["finishReason"])


def answers(response: Json, call: Json) -> bool:
    ids = {response.get("id"), call.get("id")} - {None}
    return response["name"] == call["name"] and len(ids) <= 1
