"""Runs schemathesis with real ids fed in, and fails unless every operation has also succeeded."""

import functools
import itertools
import os
import re
import sys
import tempfile
import uuid
from collections import defaultdict
from pathlib import Path

import schemathesis
from schemathesis.cli import schemathesis as cli
from schemathesis.core.parameters import ParameterLocation
from world import KEY, MODEL, PREFIX, PROVIDER, TOOLS, World, running, signature

CONFIG = Path(__file__).resolve().with_name("schemathesis.toml")
# For `--quick`. Every route is still fuzzed, and these get no success from fuzzing alone.
QUICK = """
[[operations]]
exclude-name-regex = '^(POST /agent-runs/.run./steps|PUT /prices/data)$'
phases.coverage.enabled = false
"""

NO_ID = str(uuid.UUID(int=0))
LEASE = {"Rebuno-Dispatch-Id": NO_ID, "Rebuno-Dispatch-Attempt": "1"}
PRICE_DATA = [
    {
        "id": "house",
        "name": "House",
        "api_pattern": "http://localhost",
        "models": [{"id": "house", "match": {"equals": "house"}, "prices": {"input_mtok": 1}}],
    }
]
LEASE_OPTIONAL = r"/(stream|metadata)$"

# What an operation's path should name. The first match counts.
SUBJECTS = [
    (r"GET /v0/executions/\S+/stream", lambda _: {"execution": NO_ID}),
    (r"GET /agent-(runs|replays|approvals)/", World.history),
    (r"\{reservation\}", World.reservation),
    (r"DELETE /agent-runs/", World.stopped_run),
    (r"/claim$", World.approved),
    (r"/v0/approvals/", World.blocked_execution),
    (r"\{approval\}", World.approval),
    (r"\{run\}", World.run),
    (r"\{execution\}", World.execution),
    (r"/v0/.*\{agent\}", World.v0_agent),
    (r"\{agent\}", World.agent),
    (r"\{schema\}", World.schema),
    (r"\{key\}", World.key),
    (r"\{channel\}", World.channel),
    (r"\{delivery\}", World.delivery),
    (r"/webhooks/", World.webhook),
    (r"/executions/", World.extraction),
]
# Schemathesis reuses ids that it has seen in answers. With one of those, these would wait, or
# change what the other cases rely on.
ALWAYS_FED = r"/stream$|^GET .*\{approval\}$|^DELETE|^(?!GET).*\{(agent|key|schema|channel)\}"
# A success on these never ends. The Rust tests cover them.
ENDLESS = {"GET /agent-runs/stream", "GET /v0/executions/{execution}/stream"}
# A success takes Slack's signature. tests/notifications covers it.
SIGNED_BY_SLACK = {"POST /slack/actions"}


def close_objects(schema):
    """Clients should allow for new fields, but here one that is not documented is a mismatch."""
    if isinstance(schema, dict):
        if schema.get("type") == "object" and "properties" in schema:
            schema.setdefault("additionalProperties", False)
        schema = list(schema.values())
    for part in schema if isinstance(schema, list) else []:
        close_objects(part)


def maker_for(label):
    return next((make for pattern, make in SUBJECTS if re.search(pattern, label)), None)


class Hooks:
    def __init__(self, world: World):
        self.world = world
        self.turns = defaultdict(itertools.count)
        self.succeeded = set()
        self.subjects = {}

    def before_load_schema(self, _context, document):
        close_objects(document["components"]["schemas"])
        for operations in document["paths"].values():
            for operation in operations.values():
                close_objects(operation["responses"])

    def before_call(self, _context, case, kwargs):
        self.keep_calls_on_loopback(case)
        security = case.operation.definition.raw["security"]
        if security and all("agentSignature" in choice for choice in security):
            kwargs["auth"] = functools.partial(self.sign, case)
        turn = next(self.turns[case.operation.label])
        # Now and then the generated ids stay, to see unknown ones refused.
        keeps_ids = turn % 8 == 7 and not re.search(ALWAYS_FED, case.operation.label)
        if not keeps_ids and case.method.upper() == case.operation.method.upper():
            self.feed_path(case)
            self.feed_body(case, turn)
            if case.headers.get("Idempotency-Key", "").isalnum():
                case.headers["Idempotency-Key"] = self.world.name()

    def after_call(self, _context, case, response):
        label, method = case.operation.label, case.method.upper()
        if response.status_code < 300 and label.startswith(method):
            self.succeeded.add(label)
        # A write may have used its subject up.
        if method != "GET" and response.status_code not in (400, 401, 405):
            self.subjects.pop(maker_for(label), None)

    def keep_calls_on_loopback(self, case):
        if isinstance(case.body, bytes):
            case.body = case.body.replace(b"{", b"[")
        elif isinstance(case.body, dict):
            for name, value in case.body.items():
                # Some routes take `U_RL` for `url`.
                if isinstance(value, str) and "url" in name.lower().replace("_", ""):
                    case.body[name] = self.world.receiver_url
            # A Slack channel would go to Slack, and an e-mail channel to a generated host.
            if "token" in case.body and case.body.get("api_url") is None:
                case.body["api_url"] = self.world.receiver_url
            if case.body.get("host") and isinstance(case.body["host"], str):
                case.body["host"] = "not a host"

    def sign(self, case, request):
        body = request.body or b""
        body = body.encode() if isinstance(body, str) else body
        named = str(case.path_parameters.get("agent"))
        agent = named if named.startswith(PREFIX) else self.world.worker
        request.headers.update(signature(agent, body))
        return request

    def feed_path(self, case):
        label = case.operation.label
        make = maker_for(label)
        if make is None or not case.path_parameters:
            return
        if make not in self.subjects:
            self.subjects[make] = make(self.world)
        ids = self.subjects[make]
        for place, values in [
            (ParameterLocation.PATH, case.path_parameters),
            (ParameterLocation.HEADER, case.headers),
        ]:
            if not (case.meta and case.meta.is_negative_at(place)):
                values.update({name: ids[name] for name in values if name in ids})
        # Where a lease is optional, it is both headers or neither.
        if sum(name in case.headers for name in LEASE) == 1 and re.search(LEASE_OPTIONAL, label):
            case.headers.update(
                {name: ids.get(name, LEASE[name]) for name in LEASE if name not in case.headers}
            )

    def feed_body(self, case, turn):
        world, path = self.world, case.operation.path
        tool = TOOLS[turn % len(TOOLS)]["name"]
        real = {
            "agent": lambda: world.support,
            "agent_id": lambda: world.worker if path.startswith("/v0") else world.support,
            "run_id": lambda: world.run()["run"],
            "parent_run_id": lambda: world.run()["run"],
            "tool_name": lambda: tool,
            "target": lambda: tool,
            "schema_id": lambda: world.unfitting if turn % 3 == 2 else world.fitting,
            "provider": lambda: PROVIDER,
            "model": lambda: MODEL,
        }

        def feed(value):
            if isinstance(value, list):
                return [feed(item) for item in value]
            if not isinstance(value, dict):
                return value
            return {
                name: real[name]() if name in real and isinstance(item, str) else feed(item)
                for name, item in value.items()
            }

        is_valid = not (case.meta and case.meta.generation.mode.is_negative)
        if path == "/channels" and isinstance(case.body, dict) and is_valid and turn % 4 == 0:
            case.body = world.channel_settings()
        elif isinstance(case.body, dict):
            case.body.update(feed(case.body))
        elif path == "/prices/data" and case.body == [{}]:
            case.body = PRICE_DATA


def main():
    with tempfile.TemporaryDirectory() as folder, running(Path(folder)) as world:
        os.chdir(folder)
        hooks = Hooks(world)
        for name in ["before_load_schema", "before_call", "after_call"]:
            schemathesis.hook(name)(functools.partial(getattr(hooks, name)))
        # So that the lists have something in them.
        world.webhook(), world.extraction(), world.history(), world.blocked_execution()
        run = ["run", f"{world.url}/openapi.json", "--header", f"Authorization: Bearer {KEY}"]
        arguments = [argument for argument in sys.argv[1:] if argument != "--quick"]
        Path(CONFIG.name).write_text(CONFIG.read_text() + (QUICK if "--quick" in sys.argv else ""))
        try:
            cli(["--config-file", CONFIG.name, *run, *arguments])
        except SystemExit as end:
            failed = bool(end.code)
    if never := sorted(hooks.turns.keys() - hooks.succeeded - ENDLESS - SIGNED_BY_SLACK):
        print("No success was seen, and so none was checked, for:", *never, sep="\n  ")
    sys.exit(1 if failed or never or not hooks.succeeded else 0)


if __name__ == "__main__":
    main()
