"""What the proxy lets through is judged by the files that the server really wrote."""

import json

import pytest

from conftest import HANDSHAKE, STATELESS, guarding, refusal


@pytest.mark.parametrize("registry", ["npm", "pypi"])
@pytest.mark.parametrize(
    ("generation", "server", "version"),
    [("1", "reference", HANDSHAKE), ("2", "reference", HANDSHAKE), ("2", "stateless", STATELESS)],
)
def test_a_call_is_allowed_blocked_approved_and_halted(
    world, registry, generation, server, version
):
    file = world.folder / "note.txt"
    policy = {
        "blocked_values": {"field": "content", "values": ["forbidden"]},
        "allowed_values": {"field": "content", "values": ["plain"], "on_violation": "escalate"},
    }
    client = world.connect(registry, generation, server, guarding("write_file", policy=policy))
    assert "write_file" in client.greeting["tools"]
    assert client.greeting.get("version", HANDSHAKE) == version

    assert not client.call("write_file", path=file, content="plain").get("isError")
    assert "was blocked" in refusal(client.call("write_file", path=file, content="forbidden"))
    # Only the server's own schema asks for a path.
    assert "did not match its schema" in refusal(client.call("write_file", content="plain"))

    client.send("write_file", path=file, content="unusual")
    approval = world.pending_approval()
    assert file.read_text() == "plain"
    edit = json.dumps({"path": str(file), "content": "edited"})
    world.cli("approvals", "approve", approval, "--args", edit)
    assert "changed this call's arguments" in client.result()["content"][-1]["text"]

    world.cli("runs", "halt", world.run()["id"])
    assert "stopped this run" in refusal(client.call("write_file", path=file, content="plain"))
    client.leave()
    assert file.read_text() == "edited"
    decisions = [step["policy_decision"] for step in world.run()["steps"]]
    assert decisions == [None, "block", "block", "escalate", None]


@pytest.mark.parametrize("registry", ["npm", "pypi"])
def test_a_tool_that_asks_for_input_needs_one_approval_and_leaves_one_step(world, registry):
    file = world.folder / "note.txt"
    file.touch()
    client = world.connect(
        registry, "2", "stateless", guarding("delete_file", requires_approval=True)
    )
    client.send("delete_file", path=file)
    world.cli("approvals", "approve", world.pending_approval())
    assert not client.result().get("isError")
    assert not file.exists()
    client.leave()
    run = world.run()
    assert run["status"] == "completed"
    assert [step["type"] for step in run["steps"]] == ["approval_gate", "tool_call"]
