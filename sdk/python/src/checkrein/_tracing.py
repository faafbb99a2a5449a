"""Placing a run in the caller's OpenTelemetry trace."""

import re
import sys

from ._steps import logger

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}(-[!-~]{0,256})?")


def trace_headers(traceparent: str | None) -> dict[str, str]:
    """One that is malformed is dropped, as W3C says: it may be a stranger's header, passed on."""
    if traceparent is None:
        traceparent = _of_active_span()
    if traceparent and _TRACEPARENT.fullmatch(traceparent):
        return {"traceparent": traceparent}
    if traceparent:
        logger.warning("`traceparent` is not in W3C's form, and was left out")
    return {}


def _of_active_span() -> str | None:
    if "opentelemetry.trace" not in sys.modules:
        return None  # A program that has a span has imported it.
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    headers: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(headers)
    return headers.get("traceparent")
