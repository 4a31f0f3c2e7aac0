"""What stands between clients and replicas: a name server and a TCP proxy, both on loopback."""

import contextlib
import socket
import socketserver
import threading

from dnslib import QTYPE, RCODE, RR, A
from dnslib.server import DNSLogger, DNSServer

NAME = "opwire.test"


class NameServer(contextlib.AbstractContextManager):
    """Answers as for a headless Service: with `hosts`, or that there is no such name."""

    def __init__(self, hosts, name=NAME):
        self.hosts = hosts
        self._name = name
        quiet = DNSLogger(logf=lambda line: None)
        self._server = DNSServer(self, address="127.0.0.1", port=0, logger=quiet)
        self._server.start_thread()

    def __exit__(self, *exception):
        self._server.stop()
        self._server.server.server_close()

    def target(self, port):
        return f"dns://127.0.0.1:{self._server.server.server_address[1]}/{self._name}:{port}"

    def resolve(self, request, handler):
        reply = request.reply()
        if request.q.qname != self._name or not self.hosts:
            reply.header.rcode = RCODE.NXDOMAIN
        elif request.q.qtype == QTYPE.A:
            reply.add_answer(*(RR(self._name, rdata=A(host)) for host in self.hosts))
        return reply


class Proxy(socketserver.ThreadingTCPServer):
    """A port forward. It cuts a connection, once, that has sent `cut_after` bytes."""

    daemon_threads = True

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), None)
        host, port = upstream.rsplit(":", 1)
        self._upstream = host, int(port)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.connections = set()
        self.cut_after = None
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def finish_request(self, request, client_address):
        self.connections.add(request)
        with contextlib.suppress(OSError), socket.create_connection(self._upstream) as upstream:
            replies = threading.Thread(target=self._copy, args=[upstream, request], daemon=True)
            replies.start()
            self._copy(request, upstream)
            replies.join()
        self.connections.remove(request)

    def _copy(self, source, sink):
        copied = 0
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                copied += len(data)
                if self.cut_after is not None and copied > self.cut_after:
                    self.cut_after = None
                    break
                sink.sendall(data)
        for end in source, sink:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
