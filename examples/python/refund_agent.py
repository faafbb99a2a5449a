"""A support agent whose refunds are guarded. Its model is a script, so it needs no LLM key.

With a server running, and CHECKREIN_KEY set to an admin key:

    pip install ./sdk/python
    python examples/python/refund_agent.py
"""

from typing import Any

from checkrein import Checkrein

MODEL_TURNS: list[dict[str, Any]] = [
    {"order_id": "o_1", "amount_usd": 40},  # Allowed.
    {"order_id": "o_2", "amount_usd": "a lot"},  # Blocked by the schema.
    {"order_id": "o_3", "amount_usd": 900},  # Over the limit, so a person is asked.
]

REFUND = {
    "name": "issue_refund",
    "args_schema": {
        "type": "object",
        "required": ["order_id", "amount_usd"],
        "properties": {"order_id": {"type": "string"}, "amount_usd": {"type": "number"}},
    },
    "on_violation": "escalate",
    "policy": {"max_value": {"field": "amount_usd", "limit": 500}},
}


def ask_model(**request: Any) -> dict[str, Any]:
    """Answers as a provider would. The server prices the usage."""
    return {"model": request["model"], "usage": {"input_tokens": 5000, "output_tokens": 1000}}


def dispatch(name: str, args: dict[str, Any]) -> str:
    return f"Refunded ${args['amount_usd']} on {args['order_id']}."


with Checkrein() as client:
    client.agents.create("refund-example", max_steps=20, max_usd=1, tools=[REFUND])

    with client.agent_run("refund-example", goal="Clear the refund queue") as run:
        for args in MODEL_TURNS:
            run.call_model(ask_model, model="claude-haiku-4-5", input="Next", max_tokens=1000)
            outcome = run.call_tool("issue_refund", args, dispatch)
            print(f"{outcome.status}: {outcome.text}")

            if outcome.approval_id:
                # A person would do this, with a key of their own.
                less = {**args, "amount_usd": 450}
                client.resolve_agent_approval(outcome.approval_id, "approve", "ana", args=less)
                outcome = run.dispatch_approved(outcome.approval_id, dispatch)
                print(f"{outcome.status}: {outcome.text}")
            if run.halted:
                break

    trace = client.get_agent_run(run.id)
    print(f"{trace.status}: {trace.step_count} steps, ${trace.usd}")
