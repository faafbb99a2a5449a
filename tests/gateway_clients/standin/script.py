"""What the stand-in is told to say, and what it records."""

import json
import secrets
import threading
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

Json = dict[str, Any]

# Dollars per million tokens, for every model.
PRICE = {"input": 2, "cached_input": 1, "cache_write": 3, "output": 10}


@dataclass(frozen=True)
class Call:
    """Arguments that are a string make a freeform call, which only Responses has."""

    name: str
    args: Json | str
    namespace: str | None = None


@dataclass(frozen=True)
class Turn:
    """One answer: reasoning where the protocol has it, then the text, then the calls."""

    text: str = ""
    calls: tuple[Call, ...] = ()
    output_tokens: int = 40
    # Goes silent after its text, until the caller hangs up.
    stalls: bool = False


@dataclass(frozen=True)
class Usage:
    """`input` includes `cached`, and `output` includes `reasoning`."""

    input: int = 0
    cached: int = 0
    output: int = 0
    reasoning: int = 0

    @property
    def usd(self) -> Decimal:
        fresh = (self.input - self.cached) * PRICE["input"]
        rest = self.cached * PRICE["cached_input"] + self.output * PRICE["output"]
        return Decimal(fresh + rest) / 1_000_000


@dataclass(frozen=True)
class Answer:
    """A turn as it fits the request's limit on output."""

    text: str
    calls: tuple[Call, ...]
    usage: Usage
    truncated: bool


@dataclass
class Exchange:
    """One request, and what became of it."""

    method: str
    path: str
    headers: dict[str, str]
    body: Json = field(default_factory=dict)
    refusal: str | None = None
    scripted: bool = False
    # The text of each tool result in the conversation, stored history included.
    results: list[str] = field(default_factory=list)
    billed: Usage = Usage()
    cut: threading.Event = field(default_factory=threading.Event)
    # By `time.monotonic`.
    cut_at: float | None = None


class Refusal(Exception):
    def __init__(self, message: str, status: int = 400, headers: dict[str, str] | None = None):
        super().__init__(message)
        self.status, self.headers = status, headers or {}


def require(condition: object, message: str, status: int = 400) -> None:
    if not condition:
        raise Refusal(message, status)


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


def halves(text: str) -> list[str]:
    middle = len(text) // 2
    return [half for half in (text[:middle], text[middle:]) if half]


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def event(data: Json) -> str:
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n"


THOUGHT = "Let me think about that."
# Marks the place in a stream where a turn that stalls goes silent.
AFTER_TEXT = ""
