"""The README's commands, as they are written, with a vendor's own client."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from servers import Stub

from clients import PATIENCE
from gateway import provider_urls, wait_for
from standin import KEY, Call, Turn

HERE = Path(__file__).parent
SECTION = (HERE / "../../README.md").read_text().split("## Guard your own agent")[1]
SERVE, STEPS = re.findall(r"^```sh\n(.*?)^```", SECTION, re.M | re.S)[:2]
LINK = re.compile(r"/ui/approvals/([\w-]+)")


def replaced(text, old, new):
    assert text.count(old) == 1
    return text.replace(old, new)


def refunding(order, amount):
    calls = [
        Call("get_order", {"order_id": order}),
        Call("refund", {"order_id": order, "amount_usd": amount}),
    ]
    return [*(Turn(calls=(call,)) for call in calls), Turn("Done.")]


@pytest.mark.parametrize("vendor", ["openai", "anthropic"])
def test_the_six_steps(provider, tmp_path, vendor):
    provider.play([*refunding("o_101", 40), *refunding("o_991", 95)])
    shutil.copy(HERE / "my_agent.py", tmp_path)
    (tmp_path / "checkrein").symlink_to(os.environ["CHECKREIN_BIN"])
    env = {
        "PATH": f"{tmp_path}:{Path(sys.executable).parent}:/usr/bin:/bin",
        "PYTHONPYCACHEPREFIX": os.environ.get("PYTHONPYCACHEPREFIX", ""),
        "CHECKREIN_LISTEN": "127.0.0.1:0",
        "SLACK_BOT_TOKEN": "xoxb-1",
        "VENDOR": vendor,
    }

    @contextmanager
    def terminal(script, **more):
        command = ["bash", "-euo", "pipefail", "-c", script]
        with subprocess.Popen(
            command, cwd=tmp_path, env=env | more, stdout=subprocess.PIPE, text=True
        ) as process:
            try:
                yield process
            finally:
                process.terminate()

    def output(process):
        printed = process.communicate(timeout=PATIENCE)[0]
        assert process.returncode == 0, printed
        return " ".join(printed.split())

    @contextmanager
    def server():
        serve = replaced(SERVE, "OPENAI_API_KEY=sk-...", f"exec env {vendor.upper()}_API_KEY={KEY}")
        urls = {
            f"{name.upper()}_BASE_URL": url for name, url in provider_urls(provider.url).items()
        }
        with terminal(serve, **urls) as process:
            assert any(line.startswith("listening") for line in process.stdout)
            yield

    messages = []

    def post_message(*request):
        messages.append(repr(request))
        return 200, {"ok": True, "channel": "C0123456789", "ts": "1.1"}

    with Stub(post_message) as slack, server():
        steps = replaced(STEPS, "type: slack,", f"type: slack, api_url: {json.dumps(slack.url)},")
        with terminal(steps) as first:
            # Five steps come first, and two of them start Python.
            link = wait_for(lambda: LINK.search(str(messages)), "Slack", 4 * PATIENCE)
            assert len(provider.turns) == 5
            with terminal(f"checkrein approvals approve {link[1]}") as second:
                output(second)
            printed = output(first)

    assert provider.refusals == []
    assert re.search(r"daily agent - 0\.\d+ 0 20", printed)
    assert '"max_value":{"field":"amount_usd","limit":200}' in printed
    assert 'ran refund {"order_id": "o_991", "amount_usd": 95}' in printed

    # The next day, on a server that has been restarted.
    with server(), terminal(STEPS.splitlines()[-1]) as search:
        found = output(search)
    for status in ("escalate", "approved", "allow"):
        assert re.search(rf'{status} support \S+ (step \d+: )?refund \S+"amount_usd":95', found)
