"""Puts one question to every replica behind an address, since each knows only its own calls."""

import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from google.protobuf.message import Message

from opwire._errors import Error, InvalidArgument, Unavailable, Unimplemented
from opwire._transport.attempts import Attempts
from opwire._transport.channels import Channels, Stub
from opwire._transport.endpoint import Endpoint
from opwire._wire import messages
from opwire._wire.framing import ADMIN_SERVICE

_Reply = TypeVar("_Reply", bound=Message)

_MOST_AT_ONCE = 64


@dataclass
class Answers(Generic[_Reply]):
    """Each replica's reply or error, by its address."""

    replies: dict[str, _Reply] = field(default_factory=dict)
    errors: dict[str, Error] = field(default_factory=dict)


class Replicas:
    def __init__(self, endpoint: Endpoint, timeout: float | None) -> None:
        self.several = endpoint.balanced  # Whether there may be more than one.
        self._target = endpoint.target
        self._timeout = timeout
        self._channels = Channels(endpoint)
        # These threads also keep gRPC off the main thread, where Ctrl-C could leave a lock held.
        self._threads = ThreadPoolExecutor(_MOST_AT_ONCE, "opwire-admin")

    def close(self) -> None:
        self._channels.close()
        self._threads.shutdown(cancel_futures=True)

    def ask(self, method: str, request: Message, reply: type[_Reply]) -> Answers[_Reply]:
        questions = {
            replica or self._target: self._threads.submit(self._ask_one, replica, method, request)
            for replica in (_addresses(self._target) if self.several else [None])
        }
        answers: Answers[_Reply] = Answers()
        for address, question in questions.items():
            try:
                answers.replies[address] = reply.FromString(question.result())
            except Error as error:
                answers.errors[address] = error
        return answers

    def _ask_one(self, replica: str | None, method: str, request: Message) -> bytes:
        attempts, path = Attempts(self._timeout), f"/{ADMIN_SERVICE}/{method}"
        while True:
            stub = self._channels.stub(replica)
            try:
                return attempts.unary(stub, path, request.SerializeToString())
            except Unimplemented as error:
                if error.reason or error._by_proxy:
                    raise
                raise _too_old(attempts, stub) or error from None
            except Error as error:
                if isinstance(error, Unavailable):
                    self._channels.reconnect(replica)
                if not attempts.pause_for_retry(error):
                    raise


def _too_old(attempts: Attempts, stub: Stub) -> Error | None:
    """The error for a server with no AdminService, or None if it is not opwire at all."""
    try:
        attempts.ask(stub, "GetInfo", messages.GetInfoRequest(), messages.GetInfoResponse)
    except Error as error:
        if not error.reason:
            return None
    return Unimplemented(
        f"the opwire server at {stub.address} is too old for this command: it has no "
        "administration service. Upgrade it; until then, `opwire status` shows your own use"
    )


def _addresses(target: str) -> list[str]:
    """The addresses of all replicas that a balanced target names now, ready or not."""
    scheme, _, places = target.partition(":")
    if scheme != "dns":
        return list(dict.fromkeys(places.split(",")))
    if places.startswith("//") and not places.startswith("///"):
        raise InvalidArgument(
            f"{target} names a DNS server, which this command cannot ask; "
            "give dns:///name:port, or list the replicas as ipv4:ip:port,ip:port"
        )
    name, _, port = places.lstrip("/").rpartition(":")
    try:
        found = socket.getaddrinfo(name.strip("[]"), None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise Unavailable(f"cannot look up {name}: {error}") from error
    hosts = sorted({str(entry[4][0]) for entry in found})
    # Prefer IPv4, so that a replica with both kinds of address is asked only once.
    chosen = [host for host in hosts if ":" not in host] or [f"[{host}]" for host in hosts]
    return [f"{host}:{port}" for host in chosen]
