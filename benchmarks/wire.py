"""An array to a server and back, on loopback. Every client and server is a process of its own."""

import contextlib
import functools
import importlib.metadata
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import machine, same_host, triton_peer
from benchmarks.echo import over_opwire_async
from benchmarks.processes import Helper, helper
from benchmarks.report import DisagreementError, Figure, Report, Row, Target
from benchmarks.settings import Settings
from benchmarks.timing import Rate, Timing, Turn, interleave_named
from opwire._wire.sizes import format_size
from tests.support.released import released_tree, server_of
from tests.support.servers import ServerProcess

LATENCY = Target("wire, 64 B / Triton", 1)
LARGE_MESSAGES = (
    Target("wire, 1 MiB / Triton", 1.6),
    Target("wire, 16 MiB / Triton", 5.3),
    Target("wire, 256 MiB / Triton", 10),
)
CALL_RATE = Target("wire, calls per second from 8 clients / Triton", 1)
IN_FLIGHT = Target(
    f"wire, one AsyncClient with {over_opwire_async.IN_FLIGHT} in flight / the released code", 5
)
TARGETS = (LATENCY, *LARGE_MESSAGES, CALL_RATE, *same_host.TARGETS, IN_FLIGHT)

_TABLE, _ASYNC_TABLE = "Wire", "Wire, from one AsyncClient"


@dataclass(frozen=True)
class _Transport:
    module: str  # Of benchmarks.echo.
    address: str
    python: Path | str = sys.executable


@dataclass(frozen=True)
class _Load:
    size: int
    clients: int
    target: Target

    @property
    def name(self) -> str:
        crowd = f", {self.clients} clients" if self.clients > 1 else ""
        return format_size(self.size) + crowd


def run(settings: Settings, report: Report) -> None:
    _against_peers(settings, report)
    same_host.run(settings, report)
    name = f"{format_size(settings.sizes.small_message)}, {over_opwire_async.IN_FLIGHT} in flight"
    if settings.wants(_ASYNC_TABLE, name):
        with report.attempting(_ASYNC_TABLE, name, [IN_FLIGHT]):
            report.add(_against_the_release(name, settings))


def _against_the_release(name: str, settings: Settings) -> Row:
    """Each client calls a server of its own version."""
    size, turns = settings.sizes.small_message, {}
    with contextlib.ExitStack() as stack:
        for version, tree in ("opwire", machine.ROOT), ("released", released_tree()):
            address = stack.enter_context(server_of(tree)).address
            path = os.pathsep.join([str(machine.ROOT), str(tree / "client")])
            client = stack.enter_context(
                helper("benchmarks.echo", "over_opwire_async", address, PYTHONPATH=path)
            )
            if not all(_ask([client], size=size)):
                raise DisagreementError(f"{version} sent other bytes back")
            turns[version] = functools.partial(_turn, [client], size)
        timings = interleave_named(turns, settings.remote_effort)
    rates = {
        version: Rate(tuple(seconds / over_opwire_async.CALLS for seconds in timing.seconds))
        for version, timing in timings.items()
    }
    ratio = rates["released"].median / rates["opwire"].median
    return Row(_ASYNC_TABLE, name, {**rates, "ratio": Figure(ratio)}, {IN_FLIGHT: ratio})


def _against_peers(settings: Settings, report: Report) -> None:
    sizes = settings.sizes
    large = zip(sizes.large_messages, LARGE_MESSAGES, strict=False)
    loads = [
        _Load(sizes.small_message, 1, LATENCY),
        *(_Load(size, 1, target) for size, target in large),
        _Load(sizes.small_message, sizes.clients, CALL_RATE),
    ]
    if not (wanted := [load for load in loads if settings.wants(_TABLE, load.name)]):
        return
    report.facts |= {name: importlib.metadata.version(name) for name in ("grpcio", "pyarrow")}
    with contextlib.ExitStack() as stack:
        transports = _start_servers(stack, report)
        clients: dict[str, list[Helper]] = {name: [] for name in transports}
        for load in wanted:
            with report.attempting(_TABLE, load.name, [load.target]):
                for name, transport in transports.items():
                    missing = range(load.clients - len(clients[name]))
                    clients[name] += (_start_client(stack, transport) for _ in missing)
                report.add(_measure(load, clients, settings))


def _start_servers(stack: contextlib.ExitStack, report: Report) -> dict[str, _Transport]:
    transports = {"opwire": _Transport("over_opwire", stack.enter_context(ServerProcess()).address)}
    try:
        python = triton_peer.client_python()
        address = stack.enter_context(triton_peer.serving())
        transports["Triton"] = _Transport("over_triton", address, python)
    except triton_peer.UnavailableError as reason:
        report.facts["Triton"] = f"skipped, because {reason}"
    for name, module in ("Arrow Flight", "over_flight"), ("raw TCP", "over_tcp"):
        server = stack.enter_context(helper(f"benchmarks.echo.{module}"))
        transports[name] = _Transport(module, server.receive())
    return transports


def _start_client(stack: contextlib.ExitStack, transport: _Transport) -> Helper:
    arguments = transport.module, transport.address
    return stack.enter_context(helper("benchmarks.echo", *arguments, python=transport.python))


def _measure(load: _Load, clients: Mapping[str, Sequence[Helper]], settings: Settings) -> Row:
    turns: dict[str, Turn] = {}
    for name, crowd in clients.items():
        if not all(_ask(crowd, size=load.size)):
            raise DisagreementError(f"{name} sent other bytes back")
        turns[name] = functools.partial(_turn, crowd, load.size)
    timings = interleave_named(turns, settings.remote_effort)
    shown = Rate if load.clients > 1 else Timing
    cells = {name: shown(timing.seconds) for name, timing in timings.items()}
    if "Triton" not in timings:
        return Row(_TABLE, load.name, {**cells, "ratio to Triton": "skipped"})
    ratio = timings["Triton"].median / timings["opwire"].median
    return Row(_TABLE, load.name, {**cells, "ratio to Triton": Figure(ratio)}, {load.target: ratio})


def _turn(crowd: Sequence[Helper], size: int, seconds: float) -> float:
    """One client's median call, or the time between the calls of several."""
    replies = _ask(crowd, size=size, seconds=seconds)
    if len(replies) == 1:
        return float(replies[0]["median"])
    elapsed = max(reply["end"] for reply in replies) - min(reply["start"] for reply in replies)
    return float(elapsed / sum(reply["calls"] for reply in replies))


def _ask(crowd: Sequence[Helper], **request: object) -> list[Any]:
    for client in crowd:
        client.send(**request)
    return [client.receive() for client in crowd]
