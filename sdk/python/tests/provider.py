"""A provider on loopback that speaks Chat Completions, Responses and Anthropic's Messages."""

import json
from contextlib import suppress

from models import Counts
from servers import Stub

WORD = "word "
LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


class Provider(Stub):
    """Says `WORD` so many times. Each of `faults` spoils one call: it is a status to answer with,
    `stall` to go quiet halfway, `endless` to go on until the client leaves, or `break`."""

    def __init__(self):
        super().__init__(self._answer)
        self.requests, self.faults, self.words = [], [], 200
        self.counts, self.extra, self.searches = Counts(), {}, 0
        self.on_request = lambda: None
        #: The path of each request for a stored response.
        self.lookups = []

    def limits(self):
        return [
            next((body[name] for name in LIMITS if body.get(name)), None) for body in self.requests
        ]

    def _answer(self, request, raw):
        if request.command == "GET":
            self.lookups.append(request.path)
            return 200, self._responses({"model": "test-model"})[0]
        body = json.loads(raw)
        self.requests.append(body)
        self.on_request()
        fault = self.faults.pop(0) if self.faults else None
        if isinstance(fault, int):
            return fault, {"type": "error", "error": {"type": "api_error", "message": "No."}}
        kind = request.path.split("?")[0].rpartition("/")[2]
        whole, first, word, last = getattr(self, f"_{kind}")(body)
        if not body.get("stream"):
            return None if fault else (200, whole)

        def send(events):
            for event in events:
                name = f"event: {event['type']}\n" if "type" in event else ""
                data = f"{name}data: {json.dumps(event)}\n\n".encode()
                request.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

        request.send_response(200)
        request.send_header("Content-Type", "text/event-stream")
        request.send_header("Transfer-Encoding", "chunked")
        request.send_header("Connection", "close")
        request.end_headers()
        with suppress(ConnectionError):
            send([*first, *[word] * (self.words // 2)])
            while fault in ("stall", "endless") and not self.closing.wait(0.01):
                send([word] * (fault == "endless"))
            if not fault:
                send([*[word] * (self.words // 2), *last])
                request.wfile.write(b"0\r\n\r\n")
        return None

    def _completions(self, body):
        head = {"id": "r1", "created": 1, "model": body["model"], **self.extra}
        usage = {"usage": self.counts.openai("prompt_tokens", "completion_tokens")}
        message = {"role": "assistant", "content": WORD * self.words}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}

        def chunk(delta, reason=None):
            choices = [{"index": 0, "delta": delta, "finish_reason": reason}]
            return {**head, "object": "chat.completion.chunk", "choices": choices}

        counted = (body.get("stream_options") or {}).get("include_usage")
        return (
            {**head, "object": "chat.completion", "choices": [choice], **usage},
            [chunk({"role": "assistant"})],
            chunk({"content": WORD}),
            [chunk({}, "stop"), *[{**chunk({}), "choices": [], **usage}] * bool(counted)],
        )

    def _responses(self, body):
        text = {"type": "output_text", "text": WORD * self.words, "annotations": []}
        item = {"type": "message", "id": "m1", "role": "assistant", "status": "completed"}
        search = {"type": "web_search_call", "status": "completed"}
        search["action"] = {"type": "search", "query": "news"}
        searches = [{**search, "id": f"w{index}"} for index in range(self.searches)]
        head = {"id": "r1", "object": "response", "created_at": 1, "model": body["model"]}
        head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], **self.extra}
        whole = {**head, "status": "completed", "usage": self.counts.openai()}
        whole["output"] = [*searches, {**item, "content": [text]}]
        at = {"item_id": "m1", "output_index": 0, "content_index": 0, "sequence_number": 0}
        begun = {**head, "status": "in_progress", "output": []}
        return (
            whole,
            [
                {"type": "response.created", "response": begun, **at},
                {"type": "response.output_item.added", "item": {**item, "content": []}, **at},
                {"type": "response.content_part.added", "part": {**text, "text": ""}, **at},
            ],
            {"type": "response.output_text.delta", "delta": WORD, "logprobs": [], **at},
            [{"type": "response.completed", "response": whole, **at}],
        )

    def _messages(self, body):
        head = {"id": "r1", "type": "message", "role": "assistant", "model": body["model"]}
        usage, end = self.counts.anthropic(), {"stop_reason": "end_turn", "stop_sequence": None}
        begun = {**head, "content": [], "usage": {**usage, "output_tokens": 1}}
        block = {"type": "text", "text": ""}
        return (
            {**head, **end, "content": [{**block, "text": WORD * self.words}], "usage": usage},
            [
                {"type": "message_start", "message": begun},
                {"type": "content_block_start", "index": 0, "content_block": block},
            ],
            {
                "type": "content_block_delta",
                "index": 0,
                "delta": {"type": "text_delta", "text": WORD},
            },
            [
                {"type": "content_block_stop", "index": 0},
                {"type": "message_delta", "delta": end, "usage": usage},
                {"type": "message_stop"},
            ],
        )
