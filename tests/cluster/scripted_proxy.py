"""An HTTP/2 server that gives every call one of the answers seen from nginx 1.22 and haproxy 2.6.

`make cluster-check` provokes the same answers from the real programs.
"""

import base64
import contextlib
import socketserver
import threading

from opwire._wire.status import trailers

_PREFACE_BYTES, _FRAME_HEADER_BYTES = 24, 9
_DATA, _HEADERS, _RST_STREAM, _SETTINGS = 0, 1, 3, 4
_END_STREAM, _ACK, _END_HEADERS = 1, 1, 4
PROTOCOL_ERROR, INTERNAL_ERROR, CANCEL = 1, 2, 8
_BEGUN = {":status": "200", "content-type": "application/grpc"}


def error_page(status):
    """An answer is a list of frames, each as (type, flags, payload)."""
    head = _headers({":status": str(status), "content-type": "text/html"})
    return [head, (_DATA, _END_STREAM, b"<html>No.</html>")]


def reset(code):
    """How nginx gives up on a call whose reply has begun."""
    return [_headers(_BEGUN), _reset(code)]


def end_without_status():
    """How haproxy gives up on such a call."""
    return [_headers(_BEGUN), (_DATA, _END_STREAM, b"")]


def refusal_then_reset(reason, message, call_id):
    """How haproxy passes on the server's refusal while the client is still sending."""
    ((name, details),) = trailers(reason, message, call_id)
    status = {"grpc-status": str(reason.code.value[0]), name: base64.b64encode(details).decode()}
    return [_headers(_BEGUN), _headers(status, _END_STREAM), _reset(CANCEL)]


def _headers(fields, flags=0):
    # A zero byte announces a name and a value that are spelled out.
    block = b"".join(b"\0" + _string(name) + _string(value) for name, value in fields.items())
    return _HEADERS, _END_HEADERS | flags, block


def _string(text):
    length = [len(text)] if len(text) < 127 else [127, len(text) - 127]  # Up to 254.
    return bytes(length) + text.encode()


def _reset(code):
    return _RST_STREAM, 0, code.to_bytes(4)


def _frame(kind, flags, payload, stream=bytes(4)):
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream + payload


class _Connection(socketserver.StreamRequestHandler):
    def handle(self):
        with contextlib.suppress(ConnectionError):
            self.rfile.read(_PREFACE_BYTES)
            self.wfile.write(self.server.greeting)
            while len(header := self.rfile.read(_FRAME_HEADER_BYTES)) == _FRAME_HEADER_BYTES:
                self.rfile.read(int.from_bytes(header[:3]))
                kind, flags, stream = header[3], header[4], header[5:]
                if kind == _SETTINGS and not flags & _ACK:
                    self.wfile.write(_frame(_SETTINGS, _ACK, b""))
                elif kind == _HEADERS:
                    self.server.calls += 1
                    self.wfile.write(b"".join(_frame(*each, stream) for each in self.server.answer))


class ScriptedProxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, answer=(), greeting=None):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.answer, self.greeting = answer, greeting or _frame(_SETTINGS, 0, b"")
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.calls = 0
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()
