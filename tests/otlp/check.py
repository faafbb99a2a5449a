"""What Phoenix makes of a run that it was sent as gzipped protobuf."""

import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path

PHOENIX, CHECKREIN = "http://127.0.0.1:6006", "http://127.0.0.1:3100"
KEY = "rel_" + "5a" * 16
TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def eventually(probe):
    deadline = time.monotonic() + 180
    while time.monotonic() < deadline:
        with suppress(OSError):
            if found := probe():
                return found
        time.sleep(0.2)
    raise TimeoutError


def post(path, **body):
    headers = {"Authorization": f"Bearer {KEY}", "traceparent": f"00-{TRACE}-{CALLER}-01"}
    request = urllib.request.Request(CHECKREIN + path, json.dumps(body).encode(), headers)
    return json.load(DIRECT.open(request))


def all_spans():
    spans = json.load(DIRECT.open(f"{PHOENIX}/v1/projects/default/spans"))["data"]
    return len(spans) == 4 and {span["name"]: span for span in spans}


def check():
    post("/agents", name="support", unknown_tools="block")
    run = "/agent-runs/" + post("/agent-runs", agent="support", goal="private")["run_id"]
    usage = {"prompt_tokens": 900, "completion_tokens": 100}
    post(f"{run}/steps", type="llm_turn", model="gpt-4o", usage=usage, output="private")
    post(f"{run}/steps", type="tool_call", tool_name="find", input={"q": "private"})
    post(f"{run}/guard-tool", tool_name="refund", args={"to": "private"})
    post(f"{run}/end", status="completed")

    spans = eventually(all_spans)
    assert "private" not in json.dumps(spans)
    assert {span["context"]["trace_id"] for span in spans.values()} == {TRACE}
    root = spans.pop("invoke_agent support")
    assert (root["parent_id"], root["span_kind"]) == (CALLER, "AGENT"), root
    assert {span["parent_id"] for span in spans.values()} == {root["context"]["span_id"]}
    turn = spans["chat gpt-4o"]
    assert (turn["span_kind"], turn["attributes"]["llm.token_count.prompt"]) == ("LLM", 900), turn
    assert spans["execute_tool find"]["span_kind"] == "TOOL"
    assert spans["guard refund"]["status_code"] == "ERROR"


with tempfile.TemporaryDirectory() as folder, ExitStack() as running:

    def start(program, health, **variables):
        environment = {"HOME": folder, "PATH": os.environ["PATH"], **variables}
        process = subprocess.Popen(
            [program, "serve"], cwd=folder, env=environment, stdout=subprocess.DEVNULL
        )
        running.enter_context(process)
        running.callback(process.kill)
        eventually(lambda: DIRECT.open(health))

    start(
        Path(sys.executable).with_name("phoenix"),
        f"{PHOENIX}/healthz",
        PHOENIX_TELEMETRY_ENABLED="false",
        PHOENIX_ALLOW_EXTERNAL_RESOURCES="false",
    )
    start(
        Path(os.environ["CHECKREIN_BIN"]).resolve(),
        f"{CHECKREIN}/health",
        CHECKREIN_ADMIN_KEY=KEY,
        OTEL_EXPORTER_OTLP_ENDPOINT=PHOENIX,
        OTEL_EXPORTER_OTLP_COMPRESSION="gzip",
        OTEL_BSP_SCHEDULE_DELAY="100",
    )
    check()
    print("Phoenix has the run, under its caller's span")
