"""Times calls to an instant provider, one after another, for the `execute` benchmark.

Usage: overhead.py instructor|openai BASE_URL SECONDS. Prints a timing as JSON.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import instructor
import openai
from cases import Contact

WARM_UP_CALLS = 50


def main(library, url, seconds):
    http = openai.DefaultHttpxClient(trust_env=False)
    client = openai.OpenAI(base_url=url, api_key="none", max_retries=0, http_client=http)
    create: Callable[..., object]
    if library == "instructor":
        patched = instructor.from_openai(client, mode=instructor.Mode.JSON_SCHEMA)
        create = partial(patched.chat.completions.create, response_model=Contact)
    else:
        named = {"name": "Contact", "schema": Contact.model_json_schema()}
        shape = {"type": "json_schema", "json_schema": named}
        create = partial(client.chat.completions.create, response_format=shape)

    def timed():
        messages = [{"role": "user", "content": "Extract data: John Smith, john@email.com"}]
        started = time.perf_counter()
        create(model="test", messages=messages)
        return 1e3 * (time.perf_counter() - started)

    for _ in range(WARM_UP_CALLS):
        timed()
    millis, stop_at = [], time.monotonic() + float(seconds)
    while time.monotonic() < stop_at:
        millis.append(timed())
    timing = {
        "per_second": 1e3 * len(millis) / sum(millis),
        "p50_ms": statistics.median(millis),
        "p99_ms": statistics.quantiles(millis, n=100)[-1],
        "errors": 0,
    }
    print(json.dumps(timing))


if __name__ == "__main__":
    main(*sys.argv[1:])
