"""`client.agents`, `client.keys` and `client.schemas`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal

from ._api import SLOW_SECONDS, Api, route
from ._json import given
from ._modes import Awaiting, Blocking, operation
from .config import AgentConfig, SharedPolicy
from .records import Agent, Key, Schema, SpendBucket, TrafficReplay
from .tools import json_schema, tool_spec

if TYPE_CHECKING:
    from typing_extensions import Unpack


def _with_tools(body: Mapping[str, Any]) -> dict[str, Any]:
    lists = (key for key in ("tools", "shadow_tools") if body.get(key))
    return {**body, **{key: [tool_spec(tool) for tool in body[key]] for key in lists}}


class _Resource:
    def __init__(self, api: Api) -> None:
        self._api = api


class BaseAgents(_Resource):
    """`agent` is an id or a name."""

    @operation
    async def create(self, name: str, **config: Unpack[AgentConfig]) -> Agent:
        """Creates the agent, or replaces the config of the one with this name.

        An agent that is killed stays killed, whatever `kill_switch` says here.
        """
        body = _with_tools({"name": name, **config})
        return Agent(await self._api.request("POST", "/agents", body))

    @operation
    async def get(self, agent: str) -> Agent:
        return Agent(await self._api.request("GET", route("agents", agent)))

    @operation
    async def update(self, agent: str, **config: Unpack[AgentConfig]) -> Agent:
        """Changes only the fields given; `None` clears one."""
        return Agent(await self._api.request("PATCH", route("agents", agent), _with_tools(config)))

    @operation
    async def kill(self, agent: str) -> Agent:
        return Agent(
            await self._api.request("PATCH", route("agents", agent), {"kill_switch": True})
        )

    @operation
    async def revive(self, agent: str) -> Agent:
        return Agent(
            await self._api.request("PATCH", route("agents", agent), {"kill_switch": False})
        )

    @operation
    async def delete(self, agent: str) -> None:
        await self._api.request("DELETE", route("agents", agent))

    @operation
    async def list(self) -> Sequence[Agent]:
        return Agent.each((await self._api.request("GET", "/agents"))["agents"])

    @operation
    async def spend(self, agent: str, *, subject: str | None = None) -> Sequence[SpendBucket]:
        """The current bucket of each of the agent's `budgets`."""
        answer = await self._api.request("GET", route("agents", agent, "spend", subject=subject))
        return SpendBucket.each(answer["buckets"])

    @operation
    async def replay(
        self,
        agent: str,
        *,
        tools: Sequence[Any] = (),
        since: datetime | str | None = None,
        until: datetime | str | None = None,
        replace: bool = False,
        policies: Sequence[SharedPolicy] | None = None,
        bundle: str | None = None,
        against: Literal["rules", "record"] | None = None,
    ) -> TrafficReplay:
        """Judges every stored run again. `tools` are patches, or with `replace` the whole list."""
        body = _with_tools(given(tools=tools, since=since, until=until, replace=replace))
        body |= given(policies=policies, bundle=bundle, against=against)
        path = route("agents", agent, "replay")
        return TrafficReplay(await self._api.request("POST", path, body, wait=SLOW_SECONDS))


class BaseSchemas(_Resource):
    """Output schemas for `execute`. A `definition` is a JSON Schema or a Pydantic model."""

    @operation
    async def create(self, /, name: str, definition: Any, **fields: Any) -> Schema:
        body = {"name": name, "definition": json_schema(definition), **fields}
        return Schema(await self._api.request("POST", "/schemas", body))

    @operation
    async def get(self, schema: str) -> Schema:
        return Schema(await self._api.request("GET", route("schemas", schema)))

    @operation
    async def update(self, /, schema: str, **fields: Any) -> Schema:
        """Saves a new version, which has its own id."""
        if "definition" in fields:
            fields["definition"] = json_schema(fields["definition"])
        return Schema(await self._api.request("PUT", route("schemas", schema), fields))

    @operation
    async def delete(self, schema: str) -> None:
        await self._api.request("DELETE", route("schemas", schema))

    @operation
    async def list(self) -> Sequence[Schema]:
        return Schema.each((await self._api.request("GET", "/schemas"))["schemas"])


class BaseKeys(_Resource):
    @operation
    async def create(
        self,
        name: str,
        role: Literal["admin", "agent", "approver", "viewer"],
        *,
        agent: str | None = None,
        subject: str | None = None,
        run_id: str | None = None,
        acts_for_others: bool | None = None,
        expires_at: datetime | str | None = None,
    ) -> Key:
        """Only this answer has the secret, as `key`.

        `agent` binds it to that agent's runs, `subject` to one customer's, and `run_id` to one.
        """
        limits = given(agent=agent, acts_for_others=acts_for_others, expires_at=expires_at)
        limits |= given(subject=subject, run_id=run_id)
        return Key(await self._api.request("POST", "/keys", {"name": name, "role": role, **limits}))

    @operation
    async def delete(self, key_id: str) -> None:
        await self._api.request("DELETE", route("keys", key_id))

    @operation
    async def list(self) -> Sequence[Key]:
        return Key.each((await self._api.request("GET", "/keys"))["keys"])


class Keys(BaseKeys, Blocking): ...


class AsyncKeys(BaseKeys, Awaiting): ...


class Agents(BaseAgents, Blocking): ...


class AsyncAgents(BaseAgents, Awaiting): ...


class Schemas(BaseSchemas, Blocking): ...


class AsyncSchemas(BaseSchemas, Awaiting): ...
