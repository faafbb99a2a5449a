"""The README's agent. It knows nothing of Checkrein, and uses the client that VENDOR names."""

import json
import os
import sys

TOOLS = {
    "get_order": lambda order_id: {"id": order_id, "total_usd": 80},
    "refund": lambda order_id, amount_usd: {"refunded": amount_usd, "order_id": order_id},
}


def run_tool(name, args):
    print("ran", name, json.dumps(args), flush=True)
    return json.dumps(TOOLS[name](**args))


def with_openai(messages):
    import openai

    client = openai.OpenAI()
    functions = [{"name": name, "parameters": {"type": "object"}} for name in TOOLS]
    tools = [{"type": "function", "function": function} for function in functions]
    while True:
        answer = client.chat.completions.create(
            model="gpt-5.4-mini", messages=messages, tools=tools
        )
        message = answer.choices[0].message
        if not message.tool_calls:
            return
        messages.append(message)
        for call in message.tool_calls:
            result = run_tool(call.function.name, json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def with_anthropic(messages):
    import anthropic

    client = anthropic.Anthropic()
    tools = [{"name": name, "input_schema": {"type": "object"}} for name in TOOLS]
    while True:
        answer = client.messages.create(
            model="claude-haiku-4-5", max_tokens=1000, messages=messages, tools=tools
        )
        results = [
            {"type": "tool_result", "tool_use_id": use.id, "content": run_tool(use.name, use.input)}
            for use in answer.content
            if use.type == "tool_use"
        ]
        if not results:
            return
        messages.append({"role": "assistant", "content": answer.content})
        messages.append({"role": "user", "content": results})


converse = {"openai": with_openai, "anthropic": with_anthropic}[os.environ["VENDOR"]]
converse([{"role": "user", "content": sys.argv[1]}])
