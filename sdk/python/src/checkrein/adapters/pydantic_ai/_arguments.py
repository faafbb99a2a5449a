"""The arguments that a tool will get, after every hook, in the form that its schema describes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from pydantic_ai import ToolDefinition
from pydantic_ai.messages import ToolCallPart

from ..._json import recordable


@dataclass
class Arguments:
    """Validators turn what is written into other types and units, which rules do not know."""

    #: What the tool's validator was given, if it took that.
    written: Any = None
    #: A plain copy of what it made of them, before later hooks.
    validated: dict[str, Any] = field(default_factory=dict)

    def after_hooks(self, call: ToolCallPart, tool: ToolDefinition, final: dict[str, Any]) -> Any:
        """What was written, with each argument that a hook has since changed, added or removed."""
        now = plain(tool, final)
        if self.written is None:
            return now
        if now == self.validated:
            return self.written
        written = ToolCallPart(call.tool_name, self.written).args_as_dict()
        kept = {k: v for k, v in written.items() if k in now or k not in self.validated}
        return kept | {
            k: v for k, v in now.items() if k not in self.validated or v != self.validated[k]
        }


def plain(tool: ToolDefinition, args: dict[str, Any]) -> dict[str, Any]:
    """A function of one model has that model's fields as its arguments."""
    copy = {name: recordable(value) for name, value in args.items()}
    declared = tool.parameters_json_schema.get("properties") or {}
    if len(copy) == 1 and declared and not copy.keys() & declared.keys():
        [only] = copy.values()
        return only if isinstance(only, dict) else copy
    return copy
