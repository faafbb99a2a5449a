"""`client.channels` and `client.deliveries`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from ._api import SLOW_SECONDS, route
from ._modes import Awaiting, Blocking, operation
from .records import Channel, ChannelTest, Delivery, DeliveryPage
from .resources import _Resource

if TYPE_CHECKING:
    from typing_extensions import Unpack

ChannelEvent = Literal[
    "agent.approval_requested",
    "agent.approval_expiring",
    "agent.approval_resolved",
    "agent.run_halted",
    "agent.budget_warning",
    "agent.budget_exhausted",
    "agent.kill_switch",
    "agent.block_burst",
]


class ChannelConfig(TypedDict, total=False):
    #: Names or ids. Every agent by default.
    agents: Sequence[str] | None
    #: All by default.
    events: Sequence[ChannelEvent] | None
    budget_percent: int
    block_burst: int
    storm_after: int
    window_seconds: int

    #: For Slack: the channel's ID, not its name.
    slack_channel: str
    token: str
    signing_secret: str | None
    api_url: str | None

    #: For e-mail.
    host: str
    port: int | None
    tls: Literal["starttls", "implicit", "none"]
    username: str | None
    password: str | None
    from_: str
    to: Sequence[str]

    #: For a webhook.
    url: str
    secret: str


class ChannelPatch(ChannelConfig, total=False):
    name: str
    #: Saves only if the channel still has this `version`.
    if_version: int


def _body(config: Mapping[str, Any]) -> dict[str, Any]:
    return {"from" if name == "from_" else name: value for name, value in config.items()}


class BaseChannels(_Resource):
    """These need an `admin` key. `channel` is an id or a name."""

    @operation
    async def create(
        self, name: str, type: Literal["slack", "email", "webhook"], **config: Unpack[ChannelConfig]
    ) -> Channel:
        body = _body({"name": name, "type": type, **config})
        return Channel(await self._api.request("POST", "/channels", body))

    @operation
    async def get(self, channel: str) -> Channel:
        return Channel(await self._api.request("GET", route("channels", channel)))

    @operation
    async def update(self, channel: str, **config: Unpack[ChannelPatch]) -> Channel:
        """Changes only the fields given."""
        return Channel(await self._api.request("PATCH", route("channels", channel), _body(config)))

    @operation
    async def delete(self, channel: str) -> None:
        await self._api.request("DELETE", route("channels", channel))

    @operation
    async def test(self, channel: str) -> ChannelTest:
        """A receiver that fails does not raise: `success` is false, and `error` says why."""
        path = route("channels", channel, "test")
        return ChannelTest(await self._api.request("POST", path, wait=SLOW_SECONDS))

    @operation
    async def list(self) -> Sequence[Channel]:
        return Channel.each((await self._api.request("GET", "/channels"))["channels"])


class BaseDeliveries(_Resource):
    """What channels and webhooks have been sent, or are still owed."""

    @operation
    async def list(
        self,
        *,
        status: Literal["pending", "delivered", "failed", "skipped"] | None = None,
        agent_id: str | None = None,
        channel_id: str | None = None,
        page: int | None = None,
        limit: int | None = None,
    ) -> DeliveryPage:
        filters = {"status": status, "agent_id": agent_id, "channel_id": channel_id}
        path = route("webhook-deliveries", **filters, page=page, limit=limit)
        return DeliveryPage(await self._api.request("GET", path))

    @operation
    async def send(self, delivery_id: str) -> Delivery:
        """Makes it due at once, even if it has failed."""
        path = route("webhook-deliveries", delivery_id, "send")
        return Delivery(await self._api.request("POST", path))


class Channels(BaseChannels, Blocking): ...


class AsyncChannels(BaseChannels, Awaiting): ...


class Deliveries(BaseDeliveries, Blocking): ...


class AsyncDeliveries(BaseDeliveries, Awaiting): ...
