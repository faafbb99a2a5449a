"""The OpenAI and Anthropic clients retry by themselves. Each such attempt is held and settled."""

from __future__ import annotations

import sys
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING, Any

from ._intercept import intercept
from ._json import field
from ._modes import finish
from ._usage import with_limit

if TYPE_CHECKING:
    from ._metering import LlmCall

#: The call that this thread or task is making.
current_call: ContextVar[LlmCall | None] = ContextVar("checkrein_llm_call", default=None)

#: The last part of each path that calls a model, and the name of its limit on output.
_LIMITS = {
    "completions": "max_completion_tokens",
    "messages": "max_tokens",
    "responses": "max_output_tokens",
}


def watch_clients() -> None:
    """Only those that the program has imported."""
    for name in ("anthropic._base_client", "openai._base_client"):
        if module := sys.modules.get(name):
            _watch(module)


@cache
def _watch(module: Any) -> None:
    @intercept(module.SyncAPIClient, "_sleep_for_retry")
    def blocking(sleep: Any, *args: Any, **kwargs: Any) -> None:
        finish(_retry(lambda: sleep(*args, **kwargs), kwargs, is_async=False))

    @intercept(module.AsyncAPIClient, "_sleep_for_retry")
    async def awaiting(sleep: Any, *args: Any, **kwargs: Any) -> None:
        await _retry(lambda: sleep(*args, **kwargs), kwargs, is_async=True)


async def _retry(sleep: Any, kwargs: dict[str, Any], *, is_async: bool) -> Any:
    options, call = kwargs.get("options"), current_call.get()
    limit_name = _LIMITS.get(str(field(options, "url")).split("?")[0].rpartition("/")[2])
    if not (call and limit_name):
        return await sleep() if is_async else sleep()
    error = sys.exc_info()[1] or ConnectionError()
    status = field(kwargs.get("response") or field(error, "response"), "status_code")
    if limit := await call.again(error, status, sleep, is_async=is_async):
        body = field(options, "json_data")
        body.update(with_limit(body, limit, limit_name))
    return None
