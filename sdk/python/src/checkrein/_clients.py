"""What the OpenAI and Anthropic clients do within a metered call, whichever framework makes it.

They retry by themselves, and each such attempt is held and settled.
"""

from __future__ import annotations

import sys
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING, Any

from ._intercept import intercept
from ._json import field
from ._modes import finish
from ._usage import with_limit, with_thinking_under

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


def path_of(options: Any) -> str:
    return str(field(options, "url")).split("?")[0]


def limit_name(options: Any) -> str | None:
    """None unless the request calls a model."""
    path = path_of(options)
    if path.endswith("/completions") and not path.endswith("/chat/completions"):
        return "max_tokens"
    return None if "/threads/" in path else _LIMITS.get(path.rpartition("/")[2])


def body_of(options: Any) -> dict[str, Any]:
    return {**(options.json_data or {}), **(options.extra_json or {})}


@cache
def _watch(module: Any) -> None:
    def fit_thinking(request: Any, client: Any, cast_to: Any, options: Any, **kwargs: Any) -> Any:
        # Only here is the budget known that a framework works out from a setting of its own.
        call = current_call.get()
        if call and call.lowered_limit and limit_name(options):
            body = with_thinking_under(body_of(options), call.lowered_limit)
            options.json_data, options.extra_json = body, None
        return request(client, cast_to, options, **kwargs)

    intercept(module.SyncAPIClient, "request")(fit_thinking)
    intercept(module.AsyncAPIClient, "request")(fit_thinking)

    @intercept(module.SyncAPIClient, "_sleep_for_retry")
    def blocking(sleep: Any, *args: Any, **kwargs: Any) -> None:
        finish(_retry(lambda: sleep(*args, **kwargs), kwargs, is_async=False))

    @intercept(module.AsyncAPIClient, "_sleep_for_retry")
    async def awaiting(sleep: Any, *args: Any, **kwargs: Any) -> None:
        await _retry(lambda: sleep(*args, **kwargs), kwargs, is_async=True)


async def _retry(sleep: Any, kwargs: dict[str, Any], *, is_async: bool) -> Any:
    options, call = kwargs.get("options"), current_call.get()
    if not (call and (usual := limit_name(options))):
        return await sleep() if is_async else sleep()
    error = sys.exc_info()[1] or ConnectionError()
    status = field(kwargs.get("response") or field(error, "response"), "status_code")
    if limit := await call.again(error, status, sleep, is_async=is_async):
        body = field(options, "json_data")
        body.update(with_limit(body, limit, usual))
    return None
