"""A proxy on loopback in front of a real HTTP server, which can be cut, or can answer in the server's place."""

import contextlib
import http.client
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class Proxy(ThreadingHTTPServer):
    """`meddle(method, path, headers)` sees each request, and may return the status and body of an answer."""

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.upstream, self.url = urlsplit(upstream).netloc, f"http://127.0.0.1:{self.server_port}"
        self.meddle = lambda method, path, headers: None
        self.dropped, self._cut_until = 0, 0.0

    def cut(self, seconds):
        """Drop every request without an answer. Those that the server is working on lose their answers."""
        self._cut_until = time.monotonic() + seconds

    @property
    def is_cut(self):
        return time.monotonic() < self._cut_until

    def handle_error(self, request, client_address):
        """A client may hang up."""


@contextlib.contextmanager
def proxy_to(upstream):
    with Proxy(upstream) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


class _Forwarder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = None if self.server.is_cut else self._answer(body)
        if answer is None or self.server.is_cut:
            self.server.dropped += 1
            self.close_connection = True
            self.connection.shutdown(socket.SHUT_RDWR)
            return
        status, headers, content = answer
        self.send_response_only(status)
        for name, value in headers.items():
            if name.lower() not in ("connection", "transfer-encoding"):
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def _answer(self, body):
        if made_up := self.server.meddle(self.command, self.path, self.headers):
            status, content = made_up
            return status, {"Content-Length": len(content)}, b"" if self.command == "HEAD" else content
        headers = {name: value for name, value in self.headers.items() if name.lower() != "expect"}
        with contextlib.closing(http.client.HTTPConnection(self.server.upstream, timeout=60)) as connection:
            connection.request(self.command, self.path, body, headers)
            response = connection.getresponse()
            return response.status, dict(response.getheaders()), response.read()

    def log_message(self, *_):
        pass
