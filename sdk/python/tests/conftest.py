import asyncio
import gc
import inspect
import os
import threading
import uuid
from contextlib import contextmanager

import pytest

from checkrein import AsyncCheckrein, Checkrein
from checkrein.client import BaseClient
from checkrein.resources import _Resource
from checkrein.run import BaseRun
from servers import KEY, Proxy, Server

os.environ.update(
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    OTEL_SDK_DISABLED="true",
)
# Each client would read this bundle, which takes longer than most tests. None of them needs it.
os.environ.pop("SSL_CERT_FILE", None)

REFUND = {
    "name": "refund",
    "args_schema": {
        "type": "object",
        "required": ["amount"],
        "properties": {"amount": {"type": "number", "minimum": 0}},
    },
    "on_violation": "escalate",
    "policy": {"max_value": {"field": "amount", "limit": 500}, "safe_result": "under review"},
}


def pytest_collection():
    # The frameworks' imports make millions of lasting objects, which are not worth scanning.
    gc.disable()


def pytest_collection_finish():
    gc.freeze()
    gc.enable()


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr("checkrein._api.FIRST_PAUSE_SECONDS", 0.001)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture
def admin(server):
    with Checkrein(server.url, KEY) as client:
        yield client


@pytest.fixture
def agent(admin):
    return admin.agents.create(f"agent-{uuid.uuid4()}", tools=[REFUND]).id


@pytest.fixture
def proxy(server):
    with Proxy(server) as proxy:
        yield proxy


class Awaited:
    """Drives the async API from a plain test, so that one test covers both forms."""

    def __init__(self, inner, loop):
        self.inner, self.loop = inner, loop

    def __getattr__(self, name):
        return self._wrap(getattr(self.inner, name))

    def _wrap(self, value):
        if inspect.iscoroutine(value):
            return self._wrap(self.loop.run_until_complete(value))
        if isinstance(value, BaseClient | BaseRun | _Resource):
            return Awaited(value, self.loop)
        if inspect.ismethod(value):
            return lambda *args, **kwargs: self._wrap(value(*args, **kwargs))
        return value


@pytest.fixture(params=["sync", "async"])
def connect(request):
    loop, clients = asyncio.new_event_loop(), []

    def connect(url, key=KEY, **settings):
        if request.param == "sync":
            clients.append(Checkrein(url, key, **settings))
        else:
            clients.append(Awaited(AsyncCheckrein(url, key, **settings), loop))
        return clients[-1]

    yield connect
    for client in clients:
        client.close()
    loop.close()


@pytest.fixture
def client(connect, proxy):
    return connect(proxy.url, max_retries=1)


@pytest.fixture
def run(client, agent):
    return client.agent_run(agent)


class Ledger(list):
    """A tool that notes the arguments of each call."""

    def __call__(self, name, args):
        self.append(args)
        return "paid"


@pytest.fixture
def ledger():
    return Ledger()


@contextmanager
def person(admin, agent, act):
    """Calls `act(approval_id)` on the agent's first approval, once there is one."""
    done = threading.Event()

    def watch():
        while not done.wait(0.005):
            if pending := admin.list_agent_approvals(status="pending", agent_id=agent).approvals:
                act(pending[0].id)
                return

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def logged(admin, run):
    return [step for step in admin.get_agent_run(run.id).steps if step.source == "client"]
