"""One stand-in and one server for the whole suite. Each test has an agent of its own."""

import os
import signal

import pytest

from clients import MODELS
from coding_agents import CODING_AGENTS, Home
from gateway import serve
from standin import StandIn

# A developer's own keys, URLs and tracing must not steer the clients.
VENDORS = ("ANTHROPIC_", "GEMINI_", "GOOGLE_", "LANGCHAIN_", "LANGSMITH_", "OPENAI_")
for name in list(os.environ):
    if name.startswith(VENDORS) or name.lower().endswith("_proxy"):
        del os.environ[name]
# Each client would read this bundle, which takes longer than most tests. None of them needs it.
os.environ.pop("SSL_CERT_FILE", None)


@pytest.fixture(scope="session")
def provider():
    with StandIn() as provider:
        yield provider


@pytest.fixture(scope="session")
def gateway(provider, tmp_path_factory):
    models = [*MODELS.values(), *(kind.model for kind in CODING_AGENTS)]
    with serve(tmp_path_factory.mktemp("server"), provider.url, models) as gateway:
        yield gateway


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path.resolve())
    yield home
    if home.process and home.process.poll() is None:
        os.killpg(home.process.pid, signal.SIGKILL)
        print(home.process.communicate()[0])
