"""A server that is told to stop must finish every call that it has admitted."""

import collections
import signal
from concurrent.futures import ThreadPoolExecutor

import grpc

from opwire._wire import messages
from tests.stress.harness import CALL_SECONDS, Report, serving, tally
from tests.support.servers import wait_until
from tests.tenancy.wire import MIB, Wire, chunk, echo, grow, header, outcome

REFUSALS = {"NOT_READY", "UNAVAILABLE", "CANCELLED"}  # The last two: the port has closed.
PIECE = chunk(bytes(range(256)) * 4096)
PIECES = 4


def run(short):
    count, calls_before = (8, 50) if short else (32, 2000)
    report = Report(f"SIGTERM while {count} clients make unary and streamed calls")
    outcomes = []

    def call_until_refused(call):
        with Wire(server, "ann") as wire:
            while (word := call(wire)) == "right":
                outcomes.append(word)
            outcomes.append(word)

    limit = count * MIB  # So that some calls wait for memory.
    with (
        ThreadPoolExecutor(count) as pool,
        serving(report, "--memory-limit", limit, quick=short) as server,
    ):
        clients = pool.map(call_until_refused, [unary, streamed] * (count // 2))
        wait_until(lambda: len(outcomes) >= calls_before, CALL_SECONDS)
        before = len(outcomes)
        server.process.send_signal(signal.SIGTERM)
        status = server.process.wait(CALL_SECONDS)
        list(clients)
        logged = collections.Counter(
            line.get("reason", line["code"]) for line in server.records if "code" in line
        )
    seen = collections.Counter(outcomes)
    report.figures += [tally(seen), f"{seen['right'] - before} finished after the signal"]
    report.figures.append(f"exit status {status}")
    report.require(status == 0, "the exit status is not 0")
    report.require(seen.keys() <= {"right", *REFUSALS}, "an admitted call was lost")
    report.require(logged.keys() <= {"OK", "NOT_READY"}, f"the server logged {tally(logged)}")
    report.require(logged["OK"] == seen["right"], "a call ran, but its result never arrived")
    return report


def unary(wire):
    call = wire.future("Execute", grow(MIB), CALL_SECONDS)
    if (word := outcome(call)) != "OK":
        return word
    data = messages.ExecuteResponse.FromString(call.result()).data
    return "right" if data == [b"\1".ljust(MIB, b"\0")] else "wrong"


def streamed(wire):
    stream = wire.stream(timeout=CALL_SECONDS).send(header(echo(PIECES * MIB)))
    try:
        stream.go_ahead()
    except grpc.RpcError as refusal:
        return outcome(refusal)
    if stream.send(*[PIECE] * PIECES).finish().outcome() != "OK":
        return "lost"
    read = messages.ExecuteStreamResponse.FromString
    data = b"".join(read(reply).chunk for reply in stream.replies)
    return "right" if data == read(PIECE).chunk * PIECES else "wrong"
