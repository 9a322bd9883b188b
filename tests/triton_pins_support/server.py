"""Git's own HTTP backend on loopback, which can be told to fail."""

import os
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.server.failures:
            self.send_error(self.server.failures.pop(0))
            return
        path, _, query = self.path.partition("?")
        request = {
            "GIT_PROJECT_ROOT": str(self.server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = subprocess.run(
            ["git", "http-backend"], input=body, env=os.environ | request, capture_output=True, check=False
        ).stdout
        self.wfile.write(
            (b"HTTP/1.0 404 No\r\n" if reply.startswith(b"Status: 404") else b"HTTP/1.0 200 OK\r\n") + reply
        )

    do_POST = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def serving(root):
    """Serve the repositories in `root`. The server's `failures` are HTTP codes to answer first."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.root, server.requests, server.failures = root, [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
