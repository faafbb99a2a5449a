"""Registering tools from the schemas that a program already has."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from ._json import given
from ._signature import Signature
from .config import Action, Fact, Policy

RULES = {"requires_approval", "on_violation", "policy", "facts", "approvers", "approvals_needed"}


def tool_spec(
    tool: Any,
    *,
    name: str | None = None,
    requires_approval: bool | None = None,
    on_violation: Action | None = None,
    policy: Policy | None = None,
    facts: Mapping[str, Fact] | None = None,
    approvers: Sequence[str] | None = None,
    approvals_needed: int | None = None,
) -> dict[str, Any]:
    """An entry for an agent's `tools`: the tool's name and schema, with these rules.

    `tool` is such an entry, a typed function, a Pydantic model, an Anthropic, OpenAI or MCP tool
    definition, or a tool of OpenAI Agents, LangChain or Pydantic AI.
    """
    rules = given(requires_approval=requires_approval, on_violation=on_violation, policy=policy)
    rules |= given(approvers=approvers, approvals_needed=approvals_needed)
    return {**_read(tool), **given(name=name, facts=facts), **rules}


def run_schema(tool: Any) -> dict[str, Any]:
    """An entry for a run's own schemas, from anything that `tool_spec` takes."""
    entry = _read(tool)
    if rules := entry.keys() & RULES:
        raise TypeError(f"a run can supply only schemas; set `{min(rules)}` on the agent")
    return {"name": entry.get("name"), "schema": entry.get("args_schema", entry.get("schema"))}


def json_schema(source: Any) -> Any:
    return source.model_json_schema() if hasattr(source, "model_json_schema") else source


def _read(tool: Any) -> dict[str, Any]:
    if isinstance(tool, Mapping):
        return _read_mapping(tool)
    if hasattr(tool, "params_json_schema"):  # OpenAI Agents
        return _entry(tool.name, tool.description, tool.params_json_schema)
    if hasattr(tool, "tool_call_schema"):  # LangChain
        return _entry(tool.name, tool.description, tool.tool_call_schema)
    if hasattr(tool, "tool_def"):  # Pydantic AI
        return _entry(tool.name, tool.description, tool.tool_def.parameters_json_schema)
    if isinstance(tool, type) and hasattr(tool, "model_json_schema"):
        return _entry(tool.__name__, tool.__doc__, tool)
    if hasattr(tool, "input_schema"):  # MCP
        return _entry(tool.name, tool.description, tool.input_schema)
    if inspect.isroutine(tool):
        signature = getattr(tool, "checkrein_signature", None) or Signature(tool)
        return _entry(signature.name, inspect.getdoc(tool), signature.schema())
    raise TypeError(f"cannot read a tool's schema from a value of type {type(tool).__name__}")


def _read_mapping(tool: Mapping[str, Any]) -> dict[str, Any]:
    if not tool.keys() & {"input_schema", "inputSchema", "type"}:
        return {key: json_schema(value) for key, value in tool.items()}
    # A provider's definition. Rules written beside it would be dropped, leaving it unguarded.
    if rules := tool.keys() & {"args_schema", *RULES}:
        raise TypeError(f"pass `{min(rules)}` to tool_spec(), not inside the tool's definition")
    inner = tool.get("function") or tool.get("custom") or tool
    schema = inner.get("input_schema") or inner.get("inputSchema") or inner.get("parameters") or {}
    return _entry(inner.get("name"), inner.get("description"), schema)


def _entry(name: str | None, description: str | None, schema: Any) -> dict[str, Any]:
    return given(name=name, description=description or None, args_schema=json_schema(schema))
