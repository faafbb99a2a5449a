"""Writes `records.py` from the OpenAPI document of the server in $CHECKREIN_BIN.

`sdk/python/ci generate` runs this. With `--check`, it only fails if the file is stale.
"""

import json
import subprocess
import sys
import tempfile
from keyword import iskeyword
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, build_opener

from tests.servers import Server

TARGET = Path(__file__).parent / "src/checkrein/records.py"
TOOLS = Path(sys.executable).parent
HEADER = '''"""The server's answers, with its field names as attributes.

Generated from the server's OpenAPI document by `sdk/python/ci generate`. Do not edit.
"""'''

#: The schemas that the SDK's methods return. Those that they refer to come with them.
ROOTS = [
    "Agent",
    "AgentReplay",
    "Approval",
    "ApprovalPage",
    "AuditPage",
    "Channel",
    "ChannelTest",
    "Checkpoint",
    "Delivery",
    "DeliveryPage",
    "ExecuteBatch",
    "ExecuteResult",
    "Key",
    "OutputSchema",
    "Replay",
    "Reservation",
    "RunPage",
    "RunSummary",
    "SpendBucket",
    "StepReceipt",
    "SuppliedSchemas",
    "Trace",
    "Verdict",
]
#: Answers that have no name in the document.
PAGES = {
    "ApprovalPage": "/agent-approvals",
    "AuditPage": "/audit",
    "DeliveryPage": "/webhook-deliveries",
    "RunPage": "/agent-runs",
}
NAMES = {
    "AgentReplay": "TrafficReplay",
    "Cost": "Spend",
    "ExecuteBatch": "ExecutionBatch",
    "ExecuteMetadata": "ExecutionMetadata",
    "ExecuteResult": "Execution",
    "OutputSchema": "Schema",
    "Run": "ListedRun",
    "RunSummary": "Summary",
    "SuppliedSchemas": "SchemaReceipt",
}
AS_DICT = {"type": "object"}
#: Config stays in dicts, so that it can be changed and sent back. So do lists of findings.
REPLACED: dict[str, Any] = {
    **dict.fromkeys(("ExecuteBatchSummary", "ReplayChange", "SharedBudget", "Tool"), AS_DICT),
    "ExecuteBatchItem": {"$ref": "#/components/schemas/ExecuteResult"},
    "StepErrors": {},
    "ValidationError": AS_DICT,
}


def select(document: dict[str, Any]) -> dict[str, Any]:
    """The part of the document that the SDK uses, under the SDK's names."""
    schemas, kept = document["components"]["schemas"], {}
    for name, path in PAGES.items():
        answer = document["paths"][path]["get"]["responses"]["200"]
        schemas[name] = answer["content"]["application/json"]["schema"]

    def refer(name: str) -> Any:
        if name in REPLACED:
            return convert(REPLACED[name])
        own = NAMES.get(name, name)
        if own not in kept:
            kept[own] = convert(schemas[name])
        return {"$ref": f"#/components/schemas/{own}"}

    def convert(schema: Any) -> Any:
        if "$ref" in schema:
            return refer(schema["$ref"].rpartition("/")[2])
        result = {key: schema[key] for key in ("type", "enum", "required") if key in schema}
        if schema.get("type") == "boolean":
            result |= {"default": False, "nullable": False}  # A flag that is off may be left out.
        if "items" in schema:
            result["items"] = convert(schema["items"])
        if "anyOf" in schema:
            result["anyOf"] = [convert(each) for each in schema["anyOf"]]
        if "properties" in schema:
            # No attribute can be named as a keyword is. `vars` still gives such a field.
            fields = schema["properties"].items()
            result["properties"] = {k: convert(v) for k, v in fields if not iskeyword(k)}
        return result

    for name in ROOTS:
        refer(name)
    return {**document, "paths": {}, "components": {"schemas": dict(sorted(kept.items()))}}


def pipe(text: str, tool: str, *arguments: str) -> str:
    return subprocess.check_output([TOOLS / tool, *arguments], input=text, text=True)


def generate(document: dict[str, Any]) -> str:
    source = pipe(
        json.dumps(select(document)),
        "datamodel-codegen",
        *("--input-file-type", "openapi", "--output-model-type", "dataclasses.dataclass"),
        *("--base-class", "checkrein._record.Record", "--custom-file-header", HEADER),
        *("--target-python-version", "3.10", "--enum-field-as-literal", "all"),
        *("--use-union-operator", "--use-standard-collections", "--no-formatters"),
        "--strict-nullable",
    )
    source = source.replace("@dataclass\n", "")  # `Record` builds and compares them.
    as_target = ("--no-cache", "--quiet", "--stdin-filename", str(TARGET))
    source = pipe(source, "ruff", "check", "--fix-only", *as_target)
    return pipe(source, "ruff", "format", *as_target)


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(Path(folder)) as server,
        build_opener(ProxyHandler({})).open(f"{server.url}/openapi.json") as answer,
    ):
        fresh = generate(json.load(answer))
    if "--check" not in sys.argv:
        TARGET.write_text(fresh)
    elif TARGET.read_text() != fresh:
        sys.exit(f"{TARGET.name} is stale: run `sdk/python/ci generate`")
