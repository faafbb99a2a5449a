"""The stand-in's HTTP server: routes, the script and the bill."""

import gzip
import json
import select
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import zstandard

from .chat import Chat
from .gemini import Gemini
from .messages import Messages
from .protocol import Protocol
from .responses import Responses
from .script import AFTER_TEXT, Answer, Exchange, Json, Refusal, Turn, Usage, require

KEY = "sk-the-providers-own-key"
ROUTES: dict[str, type[Protocol]] = {
    "/v1/chat/completions": Chat,
    "/v1/responses": Responses,
    "/v1/messages": Messages,
    ":generateContent": Gemini,
    ":streamGenerateContent": Gemini,
}
DECODERS = {
    "identity": bytes,
    "gzip": gzip.decompress,
    "zstd": lambda data: zstandard.ZstdDecompressor().decompressobj().decompress(data),
}
BYTES_PER_TOKEN = 4
# The answer to a request with no tools, such as a client's own request for a title.
ASIDE = Turn("An aside.")


class StandIn(ThreadingHTTPServer):
    """Gives each request that it accepts the script's next turn. A `Refusal` is raised instead."""

    request_queue_size = 256

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.memory: Json = {}
        self.lock = threading.Lock()
        self.play()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def play(self, script: Iterable[Turn | Refusal] = ()) -> None:
        """Starts a script, with an empty record."""
        self.script = iter(script)
        self.exchanges: list[Exchange] = []
        self.stalled = threading.Event()

    @property
    def turns(self) -> list[Exchange]:
        return [exchange for exchange in self.exchanges if exchange.scripted]

    @property
    def refusals(self) -> list[str]:
        return [exchange.refusal for exchange in self.exchanges if exchange.refusal]

    @property
    def billed_usd(self) -> Decimal:
        return sum((exchange.billed.usd for exchange in self.exchanges), Decimal())

    def next_turn(self) -> Turn:
        with self.lock:
            turn = next(self.script, Refusal("The stand-in's script has ended."))
        if isinstance(turn, Refusal):
            raise turn
        return turn


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: StandIn

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_: object) -> None:
        pass

    def record(self) -> Exchange:
        headers = {name.lower(): value for name, value in self.headers.items()}
        exchange = Exchange(self.command, self.path, headers)
        self.server.exchanges.append(exchange)
        return exchange

    def do_GET(self) -> None:
        self.send_response(426 if "upgrade" in self.record().headers else 404)
        self.send_header("content-length", "0")
        self.end_headers()

    do_HEAD = do_GET

    def do_POST(self) -> None:
        exchange = self.record()
        route = self.path.partition("?")[0]
        kind = next((kind for end, kind in ROUTES.items() if route.endswith(end)), None)
        protocol = (kind or Chat)(exchange, self.server.memory)
        try:
            raw = DECODERS[exchange.headers.get("content-encoding", "identity")](self.read_body())
            exchange.body.update(json.loads(raw))
            require(kind, f"There is no route {route}.", 404)
            turn, answer = self.accept(exchange, protocol, len(raw))
        except Refusal as refusal:
            return self.refuse(exchange, protocol, refusal)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            return self.refuse(exchange, protocol, Refusal(f"Malformed request: {error!r}"))
        try:
            self.answer(protocol, protocol.reply(answer), turn.stalls)
        except ConnectionError:
            exchange.cut_at = time.monotonic()
            exchange.cut.set()
            self.close_connection = True

    def read_body(self) -> bytes:
        if self.headers["transfer-encoding"] != "chunked":
            return self.rfile.read(int(self.headers["content-length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def accept(self, exchange: Exchange, protocol: Protocol, size: int) -> tuple[Turn, Answer]:
        require(protocol.key() == KEY, "The API key is not valid.", 401)
        exchange.results = protocol.check()
        most = protocol.most_output_tokens
        limit = most if protocol.limit() is None else protocol.limit()
        require(0 < limit <= most, f"The limit on output must be from 1 to {most}.")
        turn = self.server.next_turn() if protocol.has_tools() else ASIDE
        exchange.scripted = turn is not ASIDE
        prompt, output = size // BYTES_PER_TOKEN, min(turn.output_tokens, limit)
        exchange.billed = Usage(prompt, prompt // 4, output, output // 4)
        if output < turn.output_tokens:
            return turn, Answer(turn.text or "I was", (), exchange.billed, truncated=True)
        return turn, Answer(turn.text, turn.calls, exchange.billed, truncated=False)

    def refuse(self, exchange: Exchange, protocol: Protocol, refusal: Refusal) -> None:
        exchange.refusal = str(refusal)
        self.send_json(refusal.status, protocol.error(refusal), refusal.headers)

    def answer(self, protocol: Protocol, reply: Json, stalls: bool) -> None:
        if not protocol.streams():
            if stalls:
                self.stall()
            return self.send_json(200, reply, {})
        self.send_response(200)
        self.send_header("content-type", "text/event-stream; charset=utf-8")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for event in protocol.stream(reply):
            if event != AFTER_TEXT:
                self.send_chunk(event.encode())
            elif stalls:
                self.stall()
        self.send_chunk(b"")

    def stall(self) -> None:
        """A caller sends nothing more until it has its answer, so a readable socket is closed."""
        self.server.stalled.set()
        select.select([self.connection], [], [])
        raise ConnectionResetError

    def send_chunk(self, data: bytes) -> None:
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def send_json(self, status: int, value: Json, headers: dict[str, str]) -> None:
        body = json.dumps(value).encode()
        self.send_response(status)
        own = {"content-type": "application/json", "content-length": str(len(body))}
        for name, text in (own | headers).items():
            self.send_header(name, text)
        self.end_headers()
        self.wfile.write(body)
