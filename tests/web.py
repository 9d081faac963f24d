"""A web server on loopback for the files of the current folder, with the habits of real ones."""

import base64
import contextlib
import gzip
import hashlib
import http.server
import re
import threading
from pathlib import Path


@contextlib.contextmanager
def web_server(ranges=True, login=None, query=None, packed=False, faults=None, tls=None):
    """Yields `host:port`. Each request takes one of `faults`, a status or "cut", for as long as there are any."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_GET(self):
            path, fault = Path(self.translate_path(self.path)), faults.pop() if faults else None
            if isinstance(fault, int):
                return self.send_error(fault)
            if login and self.headers["Authorization"] != f"Basic {base64.b64encode(login.encode()).decode()}":
                return self.send_error(401)
            if query and self.path.partition("?")[2] != query:
                return self.send_error(403)
            if not path.is_file():
                return super().do_GET()
            body, status, headers = path.read_bytes(), 200, {}
            if ranges:
                headers["ETag"] = hashlib.sha256(body).hexdigest()
            if ranges and (span := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers["Range"] or "")):
                start = int(span[1]) if span[1] else len(body) - int(span[2])
                stop = min(int(span[2]) + 1, len(body)) if span[1] and span[2] else len(body)
                headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(body)}"
                body, status = body[start:stop], 206
            if packed:
                body, headers["Content-Encoding"] = gzip.compress(body), "gzip"
            else:
                headers["Content-Length"] = len(body)
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            with contextlib.suppress(OSError):
                self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)
            return None

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
