"""Notification channels, their deliveries, and the audit log."""

import queue
from datetime import datetime, timedelta, timezone
from typing import get_args

import pytest

from checkrein import ApiError, verify_webhook
from checkrein.channels import ChannelEvent
from servers import Stub

SECRET = "a secret of the channel's own"


def test_a_channel_is_tested_told_and_told_again(client, admin, agent):
    heard = queue.Queue()

    def receive(request, body):
        heard.put(verify_webhook(body, dict(request.headers), SECRET))
        return 200, {}

    with Stub(receive) as receiver:
        config = {"url": receiver.url, "secret": SECRET, "agents": [agent]}
        channel = client.channels.create(agent, "webhook", **config)
        assert channel.events == list(get_args(ChannelEvent))
        assert client.channels.test(agent).success
        assert heard.get(timeout=30)["channel"]["id"] == channel.id

        admin.agents.kill(agent)
        assert heard.get(timeout=30)["event"] == "agent.kill_switch"
        while not (
            sent := client.deliveries.list(channel_id=channel.id, status="delivered").deliveries
        ):
            pass
        assert client.deliveries.send(sent[0].id).receiver.name == agent
        assert heard.get(timeout=30)["event"] == "agent.kill_switch"
        client.channels.delete(channel.id)
    assert channel.id not in [each.id for each in client.channels.list()]


def test_a_channel_is_edited_at_the_version_that_was_read(client, agent):
    mail = {"host": "127.0.0.1", "from_": "a@example.com", "to": ["b@example.com"]}
    made = client.channels.create(agent, "email", agents=[agent], **mail)
    client.channels.update(agent, from_="c@example.com", if_version=made.version)
    with pytest.raises(ApiError) as stale:
        client.channels.update(agent, storm_after=1, if_version=made.version)
    saved = client.channels.get(agent)
    assert (stale.value.status, saved.port, vars(saved)["from"]) == (409, 587, "c@example.com")
    client.channels.delete(agent)


def test_the_audit_log_names_who_killed_an_agent(client, connect, server, agent):
    key = client.keys.create(f"ana-{agent}", "approver")
    connect(server.url, key.key).agents.kill(agent)
    [entry] = client.list_audit_entries(agent_id=agent, action="agent.killed").entries
    assert (entry.by, entry.by_kind) == (key.name, "key")
    tomorrow = datetime.now(timezone.utc) + timedelta(days=1)
    assert client.list_audit_entries(by=key.name, until=tomorrow).entries == [entry]
    assert not client.list_audit_entries(since=tomorrow).entries
