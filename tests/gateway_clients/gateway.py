"""The real server as a gateway, and its agents as an operator sees them."""

import json
import time
from contextlib import contextmanager
from decimal import Decimal
from uuid import uuid4

import httpx
from servers import KEY as ADMIN_KEY
from servers import Server

from clients import PATIENCE
from standin import KEY, PRICE

# Refunds above 100 need approval, and those above 500 are blocked.
REFUND_RULES = {
    "name": "refund",
    "args_schema": {},
    "policy": {
        "max_value": [
            {"field": "amount", "limit": 100, "on_violation": "escalate"},
            {"field": "amount", "limit": 500},
        ]
    },
}


def provider_urls(root):
    """The base URL that each vendor's SDK takes for a server that speaks every protocol."""
    return {"openai": f"{root}/v1", "anthropic": root, "gemini": root}


def wait_for(look, what, patience=PATIENCE):
    deadline = time.monotonic() + patience
    while not (found := look()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return found


@contextmanager
def serve(folder, upstream, models, more_config=""):
    """Every provider is `upstream`, and each of `models` has the stand-in's price."""
    rates = ", ".join(f"{name} = {rate}" for name, rate in PRICE.items())
    prices = "".join(f'"{model}" = {{ {rates} }}\n' for model in models)
    env = {}
    for name, url in provider_urls(upstream).items():
        env |= {f"{name.upper()}_BASE_URL": url, f"{name.upper()}_API_KEY": KEY}
    with (
        Server(folder, f"[prices]\n{prices}{more_config}", **env) as server,
        httpx.Client(base_url=server.url, headers={"authorization": f"Bearer {ADMIN_KEY}"}) as api,
    ):
        yield Gateway(server.url, api)


class Gateway:
    def __init__(self, url, api):
        self.url, self.api = url, api
        self.urls = {name: f"{url}/gateway/{name}" for name in ("anthropic", "gemini")}
        self.urls["openai"] = f"{url}/gateway/openai/v1"

    def call(self, method, path, body=None, **query):
        response = self.api.request(method, path, json=body, params=query)
        assert response.is_success, response.text
        return json.loads(response.text, parse_float=Decimal)


class Agent:
    """A new agent, with a key for it alone."""

    def __init__(self, gateway, **config):
        self.call, self.name = gateway.call, uuid4().hex
        self.id = self.call("POST", "/agents", {"name": self.name, **config})["id"]
        key = {"name": self.name, "role": "agent", "agent": self.name}
        self.key = self.call("POST", "/keys", key)["key"]

    def change(self, **config):
        self.call("PATCH", f"/agents/{self.id}", config)

    def held_call(self):
        query = {"agent_id": self.id, "status": "pending"}
        (approval,) = wait_for(
            lambda: self.call("GET", "/agent-approvals", **query)["approvals"], "a held call"
        )
        return approval

    def approve(self, approval, args):
        self.call("POST", f"/agent-approvals/{approval['id']}/approve", {"args": args})

    def run(self):
        """Its only run, once nothing is in flight."""
        (listed,) = self.call("GET", "/agent-runs", agent_id=self.id)["runs"]

        def settled():
            run = self.call("GET", f"/agent-runs/{listed['id']}")
            return run["reserved"]["usd"] == run["presumed"]["usd"] == 0 and Run(run)

        return wait_for(settled, "the run's holds to be settled")


class Run(dict):
    def steps(self, kind):
        return [step for step in self["steps"] if step["type"] == kind]

    def calls(self, decision=None):
        """The arguments of the calls that ran, or else of those with the guard's `decision`."""
        steps = self.steps("tool_call")
        return [step["input"] for step in steps if step["policy_decision"] == decision]

    @property
    def charged_usd(self):
        return self["usd"] + self["late"]["usd"]


def assert_accounted(agent, provider):
    """The provider accepted every request, and one run has each of them at its true cost."""
    assert provider.refusals == []
    assert not any(agent.key in repr(exchange) for exchange in provider.exchanges)
    run = agent.run()
    assert len(run.steps("llm_turn")) == sum(bool(e.billed.output) for e in provider.exchanges)
    assert run.charged_usd == provider.billed_usd
    return run


def assert_halted_at_cap(agent, provider, cap):
    run = assert_accounted(agent, provider)
    assert (run["status"], run["halt_reason"]) == ("halted", "budget_usd")
    assert len(provider.turns) > 1
    assert provider.billed_usd <= cap


def kill_during_stall(agent, provider):
    """The stalled call must be cut, and charged no less than the provider billed for it."""
    assert provider.stalled.wait(PATIENCE), f"no call stalled: {provider.refusals}"
    agent.change(kill_switch=True)
    assert provider.turns[-1].cut.wait(PATIENCE), "the call was not cut"
    run = agent.run()
    assert (run["status"], run["halt_reason"]) == ("halted", "kill_switch")
    assert run.steps("llm_turn")[-1]["estimated"]
    assert run.charged_usd >= provider.billed_usd
