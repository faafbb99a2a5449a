"""The real server, and a proxy in front of it that misbehaves on request."""

import http.client
import json
import os
import signal
import subprocess
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "rel_" + "0123456789abcdef" * 2
PRICES = "[prices]\ntest-model = { input = 2, cached_input = 0.5, cache_write = 4, output = 8 }"


class Server:
    def __init__(self, folder, config=PRICES, **env):
        self.folder, self.config, self.env, self.address = folder, config, env, "127.0.0.1:0"

    def start(self):
        """Starting again keeps the port."""
        (self.folder / "config.toml").write_text(self.config)
        binary = os.path.abspath(os.environ["CHECKREIN_BIN"])
        self.process = subprocess.Popen(
            [binary, "serve", "--data-dir", "data", "--listen", self.address],
            cwd=self.folder,
            env={"CHECKREIN_ADMIN_KEY": KEY, "CHECKREIN_MIN_FREE_BYTES": "0", **self.env},
            stdout=subprocess.PIPE,
            text=True,
        )
        for line in self.process.stdout:
            if "listening on http://" in line:
                self.address = line.split("http://")[1].split()[0]
                self.url = f"http://{self.address}"
                return self
        raise RuntimeError("the server exited before it listened")

    def kill(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        self.process.wait()
        self.process.stdout.close()

    __enter__ = start

    def __exit__(self, *_):
        self.kill()


class Stub(ThreadingHTTPServer):
    """Answers with `respond(request, body)`: a status and a body, or None to hang up."""

    request_queue_size = 128

    def __init__(self, respond, tls=None):
        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def answer(self):
                reply = respond(self, self.rfile.read(int(self.headers["Content-Length"] or 0)))
                self.close_connection = reply is None
                if reply:
                    status, body = reply
                    body = body if isinstance(body, bytes) else json.dumps(body).encode()
                    self.send_response(status)
                    self.send_header("Content-Type", "application/json")
                    self.send_header("Content-Length", str(len(body)))
                    self.end_headers()
                    self.wfile.write(body)

            do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

            def handle(self):
                with suppress(ConnectionError):
                    super().handle()

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class Proxy(Stub):
    def __init__(self, server):
        super().__init__(self._relay)
        self.target, self.faults, self.seen = server, {}, []

    def fail(self, path_part, fault, times=10**9):
        """`fault` is `drop`, `hang`, `lose_reply`, a status and body to answer with, or a function
        to call before the reply is passed on."""
        self.faults[path_part] = [fault, times]

    def heal(self):
        self.faults.clear()

    def requests(self, path_part):
        return [request for request in self.seen if path_part in request["path"]]

    def _relay(self, request, body):
        key, port = request.headers["Idempotency-Key"], request.client_address[1]
        self.seen.append(
            {"path": request.path, "key": key, "port": port, "headers": request.headers}
        )
        fault = None
        for part, entry in self.faults.copy().items():
            if part in request.path and entry[1] > 0:
                fault, entry[1] = entry[0], entry[1] - 1
        if fault == "hang":
            self.closing.wait()
        if fault in ("drop", "hang"):
            return None
        if isinstance(fault, tuple):
            return fault
        with closing(http.client.HTTPConnection(self.target.address)) as upstream:
            upstream.request(request.command, request.path, body, dict(request.headers))
            response = upstream.getresponse()
            reply = response.status, response.read()
        if callable(fault):
            fault()
        return None if fault == "lose_reply" else reply
