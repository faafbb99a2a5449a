"""A real Streamable HTTP server, behind `/mcp/{server}` and behind `checkrein mcp --remote`."""

import json
import subprocess

import httpx
import pytest

from conftest import HANDSHAKE, SERVERS, STATELESS, TOKEN, guarding, next_line, refusal

POLICY = {
    "blocked_values": {"field": "content", "values": ["forbidden"]},
    "allowed_values": {"field": "content", "values": ["plain"], "on_violation": "escalate"},
}
ONLY_IF_SMALL = {
    "facts": {"size": {"from": "measure", "match": {"args.path": "path"}}},
    "policy": {"require": {"that": "size.bytes < 9", "reason": "it is too large"}},
}
TOOLS = guarding("write_file", policy=POLICY) + guarding("delete_file", **ONLY_IF_SMALL)


@pytest.fixture(scope="module")
def origin():
    with subprocess.Popen([*SERVERS["stateless"], TOKEN], stdout=subprocess.PIPE) as server:
        yield f"http://127.0.0.1:{next_line(server).strip()}"
        server.kill()


@pytest.fixture
def settings(origin):
    table = "[mcp_servers.{0}]\nurl = '{1}/{0}/mcp'\napi_key = '{2}'\n"
    return "".join(table.format(name, origin, TOKEN) for name in ["events", "json"])


def succeeds(result):
    assert "content" in result and not result.get("isError"), result
    return result


@pytest.mark.parametrize(
    ("way", "registry", "generation", "server"),
    [
        ("door", "npm", "1", "events"),
        ("door", "npm", "2", "events"),
        ("door", "pypi", "1", "events"),
        ("door", "pypi", "2", "json"),
        ("door", "npm", "1", "json"),
        ("remote", "npm", "1", "events"),
        ("remote", "npm", "2", "json"),
        ("remote", "pypi", "2", "events"),
    ],
)
def test_calls_are_allowed_blocked_edited_judged_by_facts_and_killed(
    world, origin, way, registry, generation, server
):
    world.agent(TOOLS)
    if way == "door":
        client = world.through_door(registry, generation, server)
    else:
        client = world.through_proxy(registry, generation, "--remote", f"{origin}/{server}/mcp")
    assert client.greeting.get("version", HANDSHAKE) == [HANDSHAKE, STATELESS][generation == "2"]
    small, large = world.folder / "small.txt", world.folder / "large.txt"

    succeeds(client.call("write_file", path=small, content="plain"))
    assert "was blocked" in refusal(client.call("write_file", path=small, content="forbidden"))
    assert "did not match its schema" in refusal(client.call("write_file", content="plain"))

    client.send("write_file", path=large, content="unusual")
    edit = json.dumps({"path": str(large), "content": "édité, à la main"})
    world.cli("approvals", "approve", world.pending_approval(), "--args", edit)
    assert "changed this call's arguments" in succeeds(client.result())["content"][-1]["text"]
    assert (small.read_text(), large.read_text()) == ("plain", "édité, à la main")

    assert "measure" in refusal(client.call("delete_file", path=small))
    for file in [small, large]:
        succeeds(client.call("measure", path=file))
    assert "too large" in refusal(client.call("delete_file", path=large))
    # In a session the server asks its question on a stream, which plain JSON does not have.
    if (generation, server) != ("1", "json"):
        succeeds(client.call("delete_file", path=small))
        assert not small.exists()

    world.cli("agents", "kill", "files")
    refusal(client.call("write_file", path=large, content="plain"))
    client.leave()
    assert large.read_text() != "plain"
    run = world.run()
    assert run["halt_reason"] == "kill_switch"
    ran = [step for step in run["steps"] if not step["policy_decision"]]
    assert [step["tool_name"] for step in ran[:4]] == ["write_file"] * 2 + ["measure"] * 2
    assert not any(step["error"] for step in ran)


@pytest.mark.parametrize(("registry", "generation"), [("npm", "1"), ("pypi", "2")])
def test_facts_and_approvals_outlast_a_crash_of_ours(world, registry, generation):
    world.agent(TOOLS, gateway_wait_seconds=0)
    file = world.folder / "note.txt"
    file.touch()
    named = {"X-Checkrein-Session": "chat"} if generation == "1" else None
    client = world.through_door(registry, generation, "events", named)
    succeeds(client.call("measure", path=file))
    held = {"path": world.folder / "held.txt", "content": "unusual"}
    assert f"{world.url}/ui/approvals/" in refusal(client.call("write_file", **held))

    world.crash()
    world.cli("approvals", "approve", world.pending_approval())
    if named:
        assert "session has ended" in client.call("write_file", **held)["raised"]
        client = world.through_door(registry, generation, "events", named)
    succeeds(client.call("write_file", **held))
    succeeds(client.call("delete_file", path=file))
    client.leave()
    assert not file.exists() and held["path"].read_text() == "unusual"
    assert [step["type"] for step in world.run()["steps"]].count("approval_gate") == 1


class Session:
    """By hand, to see the streams."""

    def __init__(self, world):
        headers = {"Authorization": f"Bearer {world.key}", "Mcp-Protocol-Version": HANDSHAKE}
        headers["Accept"] = "application/json, text/event-stream"
        self.url = f"{world.url}/mcp/events"
        self.http = httpx.Client(headers=headers, timeout=30, trust_env=False)
        info = {"name": "test", "version": "1"}
        params = {"protocolVersion": HANDSHAKE, "capabilities": {}, "clientInfo": info}
        opened = self.post(id=0, method="initialize", params=params)
        self.http.headers["Mcp-Session-Id"] = opened.headers["mcp-session-id"]
        assert self.post(method="notifications/initialized").status_code == 202

    def post(self, **message):
        return self.http.post(self.url, json={"jsonrpc": "2.0", **message})

    def call(self, request_id, name, **arguments):
        params = {"name": name, "arguments": arguments}
        return self.post(id=request_id, method="tools/call", params=params)

    def get(self, last_event=None):
        headers = {"Last-Event-ID": last_event} if last_event else {}
        return self.http.stream("GET", self.url, headers=headers)


def field(name, lines):
    start = f"{name}: "
    return next(line[len(start) :] for line in lines if line.startswith(start) and line != start)


def test_the_servers_own_stream_shows_through_until_the_key_is_revoked(world):
    world.agent([])
    session = Session(world)
    with session.get() as stream:
        lines = stream.iter_lines()
        session.call(1, "announce")
        assert json.loads(field("data", lines))["method"] == "notifications/tools/list_changed"
        world.cli("keys", "revoke", world.cli("keys", "list")["keys"][0]["id"])
        assert not any(line.startswith("data") for line in lines)


def test_a_stream_is_resumed_only_by_its_session_and_its_replay_is_no_new_result(world):
    world.agent([])
    (world.folder / "old").write_text("1")
    (world.folder / "new").write_text("22")
    session, other = Session(world), Session(world)
    mark = field("id", session.call("a", "measure", path=f"{world.folder}/old").iter_lines())
    for stolen in [mark, mark.split(".")[-1]]:
        with other.get(stolen) as stream:
            assert stream.status_code == 400

    def result_after(event):
        with session.get(event) as stream:
            return json.loads(field("data", stream.iter_lines()))["result"]["structuredContent"]

    assert result_after(mark) == {"bytes": 1}
    later = field("id", session.call("a", "measure", path=f"{world.folder}/new").iter_lines())
    assert result_after(mark) == {"bytes": 1}
    assert result_after(later) == {"bytes": 2}
    assert session.http.delete(session.url).status_code == 200
    outputs = [step["output"]["structuredContent"] for step in world.run()["steps"]]
    assert outputs == [{"bytes": 1}, {"bytes": 2}]
