"""The text of prompts and answers, for `log_content`.

Tool calls and their results are left out: they have steps of their own, which `redact` covers.
"""

from collections.abc import Iterable
from typing import Any

from ._json import field

#: Of one prompt or one answer. Each turn repeats the conversation, so the trace would grow fast.
MOST_CHARACTERS = 100_000
CUT = "[cut]"

#: Who spoke, and what they said: text, or a list of blocks.
Message = tuple[Any, Any]

_ROLES = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    # LangChain's.
    "human": "user",
    "ai": "assistant",
    # Pydantic AI's.
    "system-prompt": "system",
    "user-prompt": "user",
    "text": "assistant",
}


def text_of(content: Any, between: str = "\n") -> str:
    return between.join(filter(None, map(_text_of_block, _listed(content))))


def _text_of_block(block: Any) -> str | None:
    if isinstance(block, str):
        return block
    is_text = field(block, "type") in ("text", "input_text", "output_text")
    return text if is_text and isinstance(text := field(block, "text"), str) else None


def _listed(value: Any) -> Iterable[Any]:
    return value if isinstance(value, list | tuple) else [value]


def messages_of(instructions: Any, items: Any) -> list[Message]:
    """From a request of OpenAI's or Anthropic's API."""
    said = [
        ("user", item) if isinstance(item, str) else (field(item, "role"), field(item, "content"))
        for item in _listed(items)
    ]
    return [("system", instructions), *said]


def content_of(reply: Any) -> list[Any]:
    """The blocks of a response of OpenAI's, Anthropic's or Gemini's API."""
    first = next(iter(_listed(field(reply, "choices", "candidates"))), None)
    if parts := field(field(first, "content"), "parts"):
        return [field(part, "text") for part in _listed(parts) if not field(part, "thought")]
    holders = [reply, field(first, "message"), *_listed(field(reply, "output"))]
    blocks = [block for each in holders for block in _listed(field(each, "content"))]
    return [field(first, "text"), *blocks]


def logged_prompt(messages: Iterable[Message]) -> list[dict[str, str]] | None:
    """One that is too long keeps its end, which is what earlier turns have not logged."""
    kept, room = [], MOST_CHARACTERS
    for who, content in reversed(list(messages)):
        if (role := _ROLES.get(str(who))) and (text := text_of(content)):
            fits = len(text) <= room
            kept.append({"role": role, "content": text if fits else CUT + text[len(text) - room :]})
            if not fits:
                break
            room -= len(text)
    return kept[::-1] or None


def logged_answer(content: Any) -> str | None:
    text = text_of(content, between="")
    return text[:MOST_CHARACTERS] + CUT if len(text) > MOST_CHARACTERS else text or None
