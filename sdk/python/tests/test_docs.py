"""Every Python snippet in the docs runs, in order, against the real server and fake models."""

import re
from pathlib import Path

import pytest

from models import Llm
from servers import KEY, Server, Stub

PACKAGE = Path(__file__).parents[1]
ARGS = {"order_id": "o_1", "amount": 40}


def provider(*_):
    return 200, {"choices": [{"message": {"content": '{"name": "Ana"}'}, "finish_reason": "stop"}]}


@pytest.fixture
def environment(tmp_path, monkeypatch):
    with (
        Stub(provider) as stub,
        Server(tmp_path, OPENAI_BASE_URL=stub.url, OPENAI_API_KEY="fake") as server,
    ):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("CHECKREIN_URL", server.url)
        monkeypatch.setenv("CHECKREIN_KEY", KEY)
        yield


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S)


def test_the_snippets_run(environment):
    names = {
        "__name__": "snippets",
        "claude": Llm(ARGS).anthropic(),
        "gpt": Llm(ARGS).openai(),
        "pydantic_model": Llm(ARGS).pydantic_ai(),
    }
    for page in (PACKAGE.parents[1] / "docs/sdk-python.md", PACKAGE / "README.md"):
        for index, snippet in enumerate(snippets(page)):
            names |= {"agents_model": Llm(ARGS).agents(), "chat_model": Llm(ARGS).langchain()}
            exec(compile(snippet, f"{page.name}, snippet {index}", "exec"), names)
    client = names["client"]
    traces = [client.get_agent_run(run.id) for run in client.list_agent_runs().runs]
    refunded = [any("refunded" in str(step.output) for step in trace.steps) for trace in traces]
    assert (refunded.count(True), refunded.count(False)) == (14, 5)
    assert names["contact"].output == {"name": "Ana"}
