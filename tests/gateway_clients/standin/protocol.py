"""What the stand-in needs from each provider's protocol."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

from .script import Answer, Exchange, Json, Refusal


class Protocol(ABC):
    """One request, read in its provider's protocol. `memory` outlasts it."""

    most_output_tokens = 128_000

    def __init__(self, exchange: Exchange, memory: Json):
        self.path, self.headers, self.body = exchange.path, exchange.headers, exchange.body
        self.memory = memory

    def key(self) -> str:
        return self.headers.get("authorization", "").removeprefix("Bearer ")

    def streams(self) -> bool:
        return bool(self.body.get("stream"))

    def has_tools(self) -> bool:
        return bool(self.body.get("tools"))

    def error(self, refusal: Refusal) -> Json:
        code = "invalid_api_key" if refusal.status == 401 else None
        said = {"message": str(refusal), "type": "invalid_request_error"}
        return {"error": said | {"param": None, "code": code}}

    @abstractmethod
    def limit(self) -> int | None:
        """The request's limit on output tokens."""

    @abstractmethod
    def check(self) -> list[str]:
        """Raises `Refusal` where the provider would refuse. Gives the tool results."""

    @abstractmethod
    def reply(self, answer: Answer) -> Json:
        """The body of an answer that is not streamed."""

    @abstractmethod
    def stream(self, reply: Json) -> Iterator[str]:
        """The same answer as server-sent events, with `AFTER_TEXT` among them."""
