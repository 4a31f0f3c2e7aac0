"""Part of the wire group: an array to a server and back through shared memory."""

import contextlib
import functools
from collections.abc import Mapping

from benchmarks import triton_peer
from benchmarks.processes import Helper, helper
from benchmarks.report import DisagreementError, Figure, Report, Row, Target
from benchmarks.settings import Settings
from benchmarks.timing import interleave_named
from opwire._wire.sizes import format_size
from tests.support.servers import ServerProcess
from tests.support.sockets import socket_path

OVER_TCP = Target("shared memory, 6 MiB / our own TCP", 3)
OVER_TRITON = Target("shared memory, 1, 16 and 256 MiB / Triton's", 1)
TARGETS = (OVER_TCP, OVER_TRITON)

_TABLE = "Shared memory"
_OURS, _TCP, _TRITON = "opwire", "opwire over TCP", "Triton's shared memory"


def run(settings: Settings, report: Report) -> None:
    rows = [(settings.sizes.frame_message, _TCP, OVER_TCP)]
    rows += [(size, _TRITON, OVER_TRITON) for size in settings.sizes.large_messages]
    if not (rows := [row for row in rows if settings.wants(_TABLE, format_size(row[0]))]):
        return
    with contextlib.ExitStack() as stack:
        clients = _start_clients(stack, report, with_triton=rows[-1][1] == _TRITON)
        for size, peer, target in rows:
            with report.attempting(_TABLE, format_size(size), [target]):
                contestants = {name: clients[name] for name in (_OURS, peer) if name in clients}
                report.add(_measure(size, contestants, peer, target, settings))


def _start_clients(
    stack: contextlib.ExitStack, report: Report, *, with_triton: bool
) -> dict[str, Helper]:
    path = stack.enter_context(socket_path())
    # The largest row must not fall back to the socket on a machine with little memory.
    flags = "--local-socket", path, "--shared-memory-limit=2GiB"
    server = stack.enter_context(ServerProcess(*flags, quick=True))
    clients = {
        name: stack.enter_context(helper("benchmarks.echo", "over_opwire", address))
        for name, address in ((_OURS, f"unix:{path}"), (_TCP, server.address))
    }
    if with_triton:
        try:
            python = triton_peer.client_python()
            arguments = "over_triton_shared", stack.enter_context(triton_peer.serving())
            client = helper("benchmarks.echo", *arguments, python=python)
            clients[_TRITON] = stack.enter_context(client)
        except triton_peer.UnavailableError as reason:
            report.facts["Triton"] = f"skipped, because {reason}"
    return clients


def _measure(
    size: int, clients: Mapping[str, Helper], peer: str, target: Target, settings: Settings
) -> Row:
    for name, client in clients.items():
        client.send(size=size)
        if not client.receive():
            raise DisagreementError(f"{name} sent other bytes back")
    turns = {name: functools.partial(_turn, client, size) for name, client in clients.items()}
    timings = interleave_named(turns, settings.remote_effort)
    cells = {_OURS: timings[_OURS], "peer": peer}
    if peer not in timings:
        return Row(_TABLE, format_size(size), {**cells, "ratio": "skipped"})
    ratio = timings[peer].median / timings[_OURS].median
    cells |= {"its time": timings[peer], "ratio": Figure(ratio)}
    return Row(_TABLE, format_size(size), cells, {target: ratio})


def _turn(client: Helper, size: int, seconds: float) -> float:
    client.send(size=size, seconds=seconds)
    return float(client.receive()["median"])
