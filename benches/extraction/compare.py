"""Asks one real model the same prompts through Checkrein and through instructor.

Each runs twice: with llama.cpp enforcing the schema as it generates, and with the schema only in
the prompt. All get three attempts, the same token limit and a first temperature of 0.2, and
PyPI's jsonschema judges whatever they return. Results are appended to a file, so a run that is
cut short by --seconds carries on where it stopped.
"""

import argparse
import contextlib
import json
import logging
import secrets
import socket
import subprocess
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import instructor
import jsonschema  # type: ignore[import-untyped]
import openai
from cases import cases
from instructor.core import InstructorError

ATTEMPTS, MAX_TOKENS, TEMPERATURE, AT_ONCE = 3, 48, 0.2, 5
KEY = f"rel_{secrets.token_hex(16)}"
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def call(url, body=None):
    data = None if body is None else json.dumps(body).encode()
    with DIRECT.open(urllib.request.Request(url, data, {"X-Reliant-Key": KEY})) as response:
        return json.load(response)


@contextlib.contextmanager
def serving(command_for, **how):
    """Runs a server on a free loopback port, and gives its URL once it is healthy."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, quiet = f"http://127.0.0.1:{port}", subprocess.DEVNULL
    command = command_for(port)
    with subprocess.Popen(command, stdout=quiet, stderr=quiet, **how) as process:
        try:
            while True:
                with contextlib.suppress(OSError):
                    call(f"{url}/health")
                    break
                if process.poll() is not None:
                    raise SystemExit(f"{command[0]} did not start")
                time.sleep(0.1)
            yield url
        finally:
            process.kill()


def through_checkrein(url, provider):
    def extract(prompt, shape):
        options = {"max_retries": ATTEMPTS, "max_tokens": MAX_TOKENS, "temperature": TEMPERATURE}
        request = {"prompt": prompt, "schema_id": shape.__name__.lower(), "options": options}
        answer = call(f"{url}/execute", {**request, "provider": provider, "model": "local"})
        log = call(f"{url}/executions/{answer['metadata']['execution_id']}")["retry_log"]
        if failures := [entry["error"] for entry in log if entry["outcome"] == "provider_error"]:
            raise RuntimeError(failures)
        return answer["output"], len(log), answer["metadata"]["tokens_used"]

    return extract


def through_instructor(url, mode):
    http = openai.DefaultHttpxClient(trust_env=False)
    sdk = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0, http_client=http)

    def extract(prompt, shape):
        client, tokens = instructor.from_openai(sdk, mode=mode), []
        client.on("completion:response", lambda reply: tokens.append(reply.usage.total_tokens))
        try:
            output = client.chat.completions.create(
                model="local",
                messages=[{"role": "user", "content": prompt}],
                response_model=shape,
                max_retries=ATTEMPTS - 1,
                max_tokens=MAX_TOKENS,
                temperature=TEMPERATURE,
            ).model_dump()
        except InstructorError:
            output = None
        assert 1 <= len(tokens) <= ATTEMPTS, f"instructor got {len(tokens)} replies"
        return output, len(tokens), sum(tokens)

    return extract


def measure(contenders, file, seconds):
    done = {(row["contender"], row["prompt"]) for row in read(file)}
    stop_at = time.monotonic() + seconds

    def one(job):
        name, prompt, answer = job
        if (name, prompt) in done or time.monotonic() > stop_at:
            return
        output, attempts, tokens = contenders[name](prompt, type(answer))
        if output is not None:
            jsonschema.validate(output, answer.model_json_schema())
        row = {"contender": name, "prompt": prompt, "output": output, "attempts": attempts}
        row |= {"tokens": tokens, "right": output == answer.model_dump()}
        with file.open("a") as out:
            out.write(json.dumps(row) + "\n")

    with ThreadPoolExecutor(AT_ONCE) as pool:
        list(pool.map(one, [(name, *case) for name in contenders for case in cases()]))


def read(file):
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def report(names, rows):
    print("| | Prompts | Valid at once | Valid after retries | Right | Calls | Tokens |")
    print("|---|---|---|---|---|---|---|")
    for name in names:
        own = [row for row in rows if row["contender"] == name]
        valid = [row for row in own if row["output"] is not None]
        at_once = sum(row["attempts"] == 1 for row in valid)
        sums = [sum(row[field] for row in own) for field in ("right", "attempts", "tokens")]
        print("|", " | ".join(map(str, [name, len(own), at_once, len(valid), *sums])), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, help="a GGUF file; model.py makes one")
    parser.add_argument("--checkrein", type=Path, default="target/release/checkrein")
    parser.add_argument("--llama-server", default="llama-server")
    parser.add_argument("--results", type=Path, default="target/extraction.jsonl")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="begin no more after")
    args = parser.parse_args()
    logging.disable(logging.ERROR)  # instructor logs every attempt that fails.

    def llama(port):
        sizes = ["--parallel", str(AT_ONCE), "--ctx-size", str(AT_ONCE * 1536)]
        where = ["--host", "127.0.0.1", "--port", str(port)]
        return [args.llama_server, "--model", args.model, "--threads", "2", *sizes, *where]

    def checkrein(port):
        return [args.checkrein.resolve(), "serve", "--listen", f"127.0.0.1:{port}"]

    with serving(llama) as model, tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.toml").write_text(
            f"[providers.enforced]\nbase_url = '{model}'\n"
            f"[providers.prompted]\nbase_url = '{model}'\nnative_schema = false\n"
        )
        with serving(checkrein, cwd=folder, env={"CHECKREIN_ADMIN_KEY": KEY}) as url:
            for shape in {type(answer) for _, answer in cases()}:
                schema = {"name": shape.__name__, "definition": shape.model_json_schema()}
                call(f"{url}/schemas", schema)
            contenders = {
                "Checkrein, enforced": through_checkrein(url, "enforced"),
                "instructor, enforced": through_instructor(model, instructor.Mode.JSON_SCHEMA),
                "Checkrein, prompt only": through_checkrein(url, "prompted"),
                "instructor, prompt only": through_instructor(model, instructor.Mode.MD_JSON),
            }
            measure(contenders, args.results, args.seconds)
    report(contenders, read(args.results))


if __name__ == "__main__":
    main()
