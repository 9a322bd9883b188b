"""Mirrors and proxies on loopback, which can demand TLS or a password, and can misbehave."""

import base64
import http.server
import ssl
import subprocess
import threading
from contextlib import contextmanager
from urllib.parse import urlsplit


def certificate(folder):
    """A self-signed certificate for 127.0.0.1, and its key, in one file."""
    path = folder / "server.pem"
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]
    command += ["-subj", "/CN=mirror", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "-", "-out", "-"]
    path.write_bytes(subprocess.run(command, check=True, capture_output=True).stdout)
    return path


@contextmanager
def serving(folder, *, tls=None, client_authority=None, password=None, before=lambda handler: False):
    """Serve `folder`, also as a proxy for any host. `before` may answer a request itself, and then returns True."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=folder)

        def do_GET(self):
            server.requests.append(self.path)
            self.path = urlsplit(self.path).path
            if password and self.headers["Authorization"] != f"Basic {base64.b64encode(password.encode()).decode()}":
                self.send_error(401)
            elif not before(self):
                super().do_GET()

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tls)
            if client_authority:
                context.verify_mode = ssl.CERT_REQUIRED
                context.load_verify_locations(client_authority)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        server.requests, server.closing = [], threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()


def stall(handler):
    return handler.server.closing.wait()
