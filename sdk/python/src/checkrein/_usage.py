"""What an LLM call may use and what it did use, read from any provider's or framework's shapes."""

from __future__ import annotations

import dataclasses
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ._content import Message, content_of, logged_answer
from ._json import field, given, recordable

#: A step that names no model is free. This name has no price, so a USD cap halts the run.
UNKNOWN_MODEL = "unknown"
#: What an inline image, sound or file counts as, in bytes of text. Its own size says little.
MEDIA_BYTES = 5000
#: Most text takes more bytes a token than this, so estimates err on the high side.
BYTES_PER_TOKEN = 3
#: The names under which providers and frameworks take a limit on output.
LIMIT_NAMES = ("max_completion_tokens", "max_output_tokens", "max_tokens")
#: Anthropic takes no smaller budget for thinking.
LEAST_THINKING = 1024

_BILLED_TOOLS = {"web_search", "file_search", "code_interpreter", "image_generation"}
_BASE64 = re.compile(r"data:[\w.+/-]+;base64,|[A-Za-z0-9+/]{5000}")
_MEDIA_KEYS = {"base64", "data", "file_data", "image_url", "url"}


@dataclass
class LlmRequest:
    """A call of a model that is about to be made."""

    model: Any
    #: Everything that the model will read: instructions, messages, tools and schemas.
    prompt: Any
    max_output_tokens: int | None = None
    choices: int | None = None
    service_tier: str | None = None
    #: The provider adds earlier turns that it has kept.
    continues: bool = False
    base_url: Any = None
    #: Other settings that change the rates, under the names that holds and usage have for them.
    rates: Mapping[str, str] = dataclasses.field(default_factory=dict)
    #: The response that it goes on from, and OpenAI's client, which can ask how long that was.
    previous_response_id: str | None = None
    client: Any = None
    #: What was said, for `log_content`.
    messages: Iterable[Message] = ()


@dataclass
class Used:
    """What one call of a model reported."""

    model: Any = None
    #: As it came. The server reads and prices it.
    usage: Any = None
    service_tier: Any = None
    #: The name of each call of a tool that the provider ran.
    provider_tools: Iterable[Any] = ()
    #: Further fields of the step.
    fields: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    response_id: Any = None
    #: The answer: text, or a list of blocks.
    content: Any = None

    def step(self, *, with_content: bool) -> dict[str, Any]:
        usage = recordable(self.usage) or None
        fees = Counter(name for name in self.provider_tools if name in _BILLED_TOOLS)
        if "web_search" in str(usage):
            del fees["web_search"]  # Anthropic counts searches in the usage itself.
        return given(
            type="llm_turn",
            model=text(self.model) or UNKNOWN_MODEL,
            usage=usage,
            service_tier=text(self.service_tier),
            provider_tools=dict(fees) or None,
            output=logged_answer(self.content) if with_content else None,
        ) | dict(self.fields)


def text(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None


def origin(url: Any) -> str | None:
    """Names the provider. The rest of a URL may hold a secret."""
    found = re.match(r"(https?://)(?:[^/]*@)?([^/?#]+)", str(url))
    return found and found[1] + found[2]


def count(value: Any) -> int | None:
    """Providers' clients mark a setting that was left out with objects of their own."""
    return value if isinstance(value, int) and value > 0 else None


def read_reply(reply: Any) -> Used:
    """A response of OpenAI's, Anthropic's or Gemini's API, or of one like them."""
    return Used(
        field(reply, "model", "modelVersion", "model_version"),
        field(reply, "usage", "usageMetadata", "usage_metadata"),
        field(reply, "service_tier"),
        provider_calls(field(reply, "output")),
        response_id=field(reply, "id"),
        content=content_of(reply),
    )


def provider_calls(output: Any) -> list[str]:
    """The tools that the items of a Responses API answer have called."""
    items = output if isinstance(output, list) else ()
    return [str(field(item, "type")).removesuffix("_call") for item in items]


def read_request(model: Any, prompt: Any, settings: Mapping[str, Any]) -> LlmRequest:
    """`settings` has the names of OpenAI's or Anthropic's API."""
    settings = {**settings, **(settings.get("extra_body") or {})}
    tier = text(settings.get("service_tier"))
    return LlmRequest(
        model,
        prompt,
        next(filter(None, (count(settings.get(name)) for name in LIMIT_NAMES)), None),
        count(settings.get("n")),
        None if tier == "auto" else tier,
        any(settings.get(name) for name in ("previous_response_id", "conversation")),
        rates=given(**{name: text(settings.get(name)) for name in ("speed", "inference_geo")}),
        previous_response_id=text(settings.get("previous_response_id")),
    )


def written(output: Any) -> int:
    """The bytes in a piece of a stream."""
    return len(output.encode(errors="replace")) if isinstance(output, str) else size(output)


def lowered(settings: Any, limit: int) -> dict[str, Any] | None:
    """A copy with a lower limit on output, if these settings have one."""
    names = [name for name in LIMIT_NAMES if field(settings, name)]
    return (
        with_thinking_under({**settings, **dict.fromkeys(names, limit)}, limit) if names else None
    )


def with_thinking_under(settings: Mapping[str, Any], limit: int) -> dict[str, Any]:
    """Anthropic refuses a budget for thinking that leaves no room for an answer."""
    thinking = settings.get("thinking")
    if not isinstance(thinking, Mapping) or (count(thinking.get("budget_tokens")) or 0) < limit:
        return dict(settings)
    if limit <= LEAST_THINKING:
        return {**settings, "thinking": {"type": "disabled"}}
    return {**settings, "thinking": {**thinking, "budget_tokens": max(LEAST_THINKING, limit // 2)}}


def with_limit(request: Mapping[str, Any], limit: int, usual_name: str) -> dict[str, Any]:
    if body := lowered(request.get("extra_body"), limit):
        return {**request, "extra_body": body}
    return lowered(request, limit) or {**request, usual_name: limit}


def size(value: Any, key: str = "") -> int:
    """About how many bytes a prompt has as JSON. No token is smaller than a byte."""
    if isinstance(value, str):
        is_media = key in _MEDIA_KEYS and (key == "image_url" or _BASE64.match(value))
        return MEDIA_BYTES if is_media else len(value.encode(errors="replace")) + 2
    if isinstance(value, bytes):
        return MEDIA_BYTES
    if isinstance(value, Mapping):
        return sum(size(k) + size(v, str(k)) for k, v in value.items() if v is not None)
    if isinstance(value, list | tuple):
        return sum(size(item) + 1 for item in value)
    if isinstance(value, type):
        return size(value.model_json_schema()) if hasattr(value, "model_json_schema") else 0
    if dataclasses.is_dataclass(value) or hasattr(value, "model_dump"):
        return size(getattr(value, "__dict__", None) or recordable(value))
    return 0 if value is None else len(str(value))
