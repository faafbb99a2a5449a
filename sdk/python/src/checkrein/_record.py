"""The base of the server's answers, and the one answer that OpenAPI does not describe."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any, get_args, get_type_hints

if TYPE_CHECKING:
    from typing_extensions import Self


class Record:
    """Keeps every field that came, declared or not; `vars(record)` gives them as a dict."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self.__dict__ = fields
        for name, record in self._nested():
            value = fields.get(name)
            if isinstance(value, dict):
                fields[name] = record(value)
            elif isinstance(value, list):
                fields[name] = record.each(value)

    @classmethod
    def each(cls, items: list[dict[str, Any]]) -> list[Self]:
        return [cls(item) for item in items]

    @classmethod
    @cache
    def _nested(cls) -> list[tuple[str, type[Record]]]:
        """The fields declared as a record, an optional one or a list of them."""
        return [
            (name, inner)
            for name, hint in get_type_hints(cls).items()
            for inner in get_args(hint) or [hint]
            if isinstance(inner, type) and Record in inner.__mro__
        ]

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"


class Event(Record):
    type: str
    at: str
    data: Any
    run_id: str | None = None
    agent_id: str | None = None
