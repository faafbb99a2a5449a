"""Python values as JSON: faithfully for what is judged, at any cost for what is only recorded."""

import dataclasses
import datetime
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

from ._record import Record
from .errors import NotJson


def _convert(value: Any) -> Any:
    if isinstance(value, Decimal):
        # Rounding could bring an amount under a limit. As a string it passes no numeric rule.
        return float(value) if Decimal(repr(float(value))) == value else str(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, UUID | PurePath) or type(value).__module__ == "pydantic.networks":
        return str(value)
    if isinstance(value, set | frozenset):
        return list(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Record):
        return vars(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(type(value), "model_dump"):
        return value.model_dump(by_alias=True)
    raise TypeError(f"a value of type {type(value).__name__} has no JSON form")


def _convert_or_describe(value: Any) -> Any:
    try:
        return _convert(value)
    except Exception:
        with suppress(TypeError, ValueError):
            return str(value, "utf-8")  # Bytes that hold text, such as a response's JSON.
        return describe(value)


def _encoder(default: Callable[[Any], Any], *, allow_nan: bool) -> Callable[[Any], str]:
    return json.JSONEncoder(separators=(",", ":"), default=default, allow_nan=allow_nan).encode


_strict = _encoder(_convert, allow_nan=False)
_with_nan = _encoder(_convert, allow_nan=True)
_anyhow = _encoder(_convert_or_describe, allow_nan=True)


def encode(value: Any, *, allow_nan: bool = False) -> str:
    """ASCII only, so that half a surrogate pair survives."""
    try:
        return _with_nan(value) if allow_nan else _strict(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise NotJson(str(error)) from error


def recordable(value: Any) -> Any:
    """A plain copy for the trace, with text in place of whatever JSON cannot hold."""
    if value is None or isinstance(value, str):
        return value
    try:
        try:
            return json.loads(_anyhow(value), parse_constant=str)
        except TypeError:
            return json.loads(_anyhow(_with_text_keys(value)), parse_constant=str)
    except Exception:
        return describe(value)


def _with_text_keys(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _with_text_keys(inner) for key, inner in value.items()}
    return [_with_text_keys(each) for each in value] if isinstance(value, list | tuple) else value


def plain_result(result: Any) -> Any:
    """A tool's result as rules should read it, without the wrapping that is meant for a model."""
    if isinstance(result, tuple) and hasattr(result, "_asdict"):
        result = result._asdict()
    plain = recordable(result)
    match plain[0] if isinstance(plain, list) and len(plain) == 1 else plain:
        case {"type": "text" | "input_text", "text": str(text), **rest} if rest.keys() <= _BLOCK:
            return text
    return plain


#: What a block of text may have beside its text.
_BLOCK = {"_meta", "annotations", "cache_control", "citations", "id", "prompt_cache_breakpoint"}


def text_if_rounded(args: Any) -> str | None:
    """Arguments that are JSON text, if reading them rounds a number."""

    def exact(number: str) -> None:
        if Decimal(repr(float(number))) != Decimal(number):
            raise ArithmeticError

    if not isinstance(args, str):
        return None
    try:
        with suppress(ValueError, RecursionError):
            json.loads(args, parse_float=exact)
    except ArithmeticError:
        return args
    return None


def is_data(plain: Any) -> bool:
    """Whether rules read it as an object or a list."""
    with suppress(TypeError, ValueError, RecursionError):
        plain = json.loads(plain)
    return isinstance(plain, dict | list)


def mcp_error(plain: Any) -> str | None:
    """An MCP result may say that its call failed, which must not count as an earlier success."""
    match plain:
        case {"content": list(), "isError": True} | {"content": list(), "is_error": True}:
            return "the MCP tool reported an error"
    return None


def field(item: Any, *names: str) -> Any:
    """The first of these that an object or a dict has."""
    read = item.get if isinstance(item, Mapping) else lambda name: getattr(item, name, None)
    return next((value for value in map(read, names) if value is not None), None)


def describe(value: Any) -> str:
    try:
        return repr(value)
    except Exception:
        return f"<{type(value).__name__}>"


def as_text(value: Any) -> str:
    """A value as a model should read it."""
    plain = recordable(value)
    text = plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
    # Providers' clients cannot send half a surrogate pair.
    return text.encode(errors="backslashreplace").decode()


def given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
