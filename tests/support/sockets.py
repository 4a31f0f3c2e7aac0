"""Unix sockets for tests."""

import contextlib
import socket
import socketserver
import tempfile
import threading
from pathlib import Path


@contextlib.contextmanager
def socket_path():
    """In a folder of its own, since pytest's can be longer than a socket's path may be."""
    with tempfile.TemporaryDirectory(prefix="opwire-") as folder:
        yield Path(folder, "gpu.sock")


@contextlib.contextmanager
def forwarded(path, target):
    """Passes bytes from `path` to a "host:port" or to another path, as `ssh -L` would."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with _connect(target) as onward:
                back = threading.Thread(target=_pump, args=(onward, self.request), daemon=True)
                back.start()
                _pump(self.request, onward)
                back.join()

    with socketserver.ThreadingUnixStreamServer(str(path), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"unix:{path}"
        finally:
            server.shutdown()


def connect_to(path):
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(str(path))
    return connection


def _connect(target):
    if isinstance(target, Path):
        return connect_to(target)
    host, port = target.rsplit(":", 1)
    return socket.create_connection((host, int(port)))


def _pump(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 20):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
