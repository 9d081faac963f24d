"""Serve a table of coordinates to Embedding Atlas (Ren and others, 2025), on loopback."""

import importlib.util
import socket
import threading
import uuid
from importlib.resources import files
from typing import Any, Self

from mfpipe.errors import InputError
from mfpipe.io.columns import distinct_names
from mfpipe.io.extras import install_line

HOST = "127.0.0.1"


class Viewer:
    """A running viewer at `url`. It stops on `close()`, at the end of a `with` block, or with the process."""

    def __init__(self, frame: Any, x: str, y: str, text: str | None, category: str | None, port: int) -> None:
        """`frame` is a pandas DataFrame, and the others name its columns."""
        import uvicorn
        from embedding_atlas.data_source import DataSource
        from embedding_atlas.options import make_embedding_atlas_props
        from embedding_atlas.server import make_server
        from starlette.middleware.trustedhost import TrustedHostMiddleware

        row = distinct_names([*frame.columns, "row"])[-1]
        props = make_embedding_atlas_props(row_id=row, x=x, y=y, text=text, category=category)
        source = DataSource(uuid.uuid4().hex, frame.assign(**{row: range(len(frame))}), {"props": props})
        app = make_server(source, static_path=str(files("embedding_atlas") / "static"), duckdb_uri="server")
        # Otherwise a web page could read the rows, by giving its own host name this machine's address.
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"])
        try:
            listener = socket.create_server((HOST, port))
        except OSError as error:
            raise InputError(f"Cannot listen on port {port} ({error.strerror}). Pass another --port.") from None
        self.url = f"http://{HOST}:{listener.getsockname()[1]}"
        self._server = uvicorn.Server(
            uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=1)
        )
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()

    def __repr__(self) -> str:
        return f"<mfpipe viewer at {self.url}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def wait(self) -> None:
        self._thread.join()

    def close(self) -> None:
        self._server.should_exit = True
        self.wait()


def require_viewer() -> None:
    if not importlib.util.find_spec("embedding_atlas"):
        raise InputError(f"explore needs embedding-atlas. {install_line('explore')}")
