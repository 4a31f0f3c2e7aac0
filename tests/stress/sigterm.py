"""A server that is told to stop must finish every call that it has admitted."""

import collections
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

from opwire._wire import messages
from tests.stress.harness import Report, serving, tally
from tests.stress.ways import CALL_SECONDS, WAYS
from tests.support.servers import wait_until
from tests.tenancy.wire import MIB, chunk, echo, grow, header, outcome

# After the first: the port or the held stream had closed before the server read the call.
REFUSALS = {"NOT_READY", "UNAVAILABLE", "CANCELLED", "no reply"}
PIECE = chunk(bytes(range(256)) * 4096)
PIECES = 4


def run(way, short):
    count, calls_before = (8, 50) if short else (32, 2000)
    report = Report(f"SIGTERM while {count} clients make small and streamed calls")
    outcomes, connected = [], threading.Barrier(count)

    def call_until_refused(call):
        with WAYS[way](server, "ann") as caller:
            connected.wait(CALL_SECONDS)
            while (word := call(caller)) == "right":
                outcomes.append(word)
            outcomes.append(word)

    limit = count * MIB  # So that some calls wait for memory.
    with (
        ThreadPoolExecutor(count) as pool,
        serving(report, way, "--memory-limit", limit, quick=short) as server,
    ):
        clients = pool.map(call_until_refused, [small, streamed] * (count // 2))
        wait_until(lambda: len(outcomes) >= calls_before, CALL_SECONDS)
        before = len(outcomes)
        server.process.send_signal(signal.SIGTERM)
        status = server.process.wait(CALL_SECONDS)
        list(clients)
        logged = collections.Counter(
            line.get("reason", line["code"])
            for line in server.records
            if line.get("method", "OpenRegion") != "OpenRegion"
        )
    seen = collections.Counter(outcomes)
    report.figures += [tally(seen), f"{seen['right'] - before} finished after the signal"]
    report.figures.append(f"exit status {status}")
    report.require(status == 0, "the exit status is not 0")
    report.require(seen.keys() <= {"right", *REFUSALS}, "an admitted call was lost")
    report.require(logged.keys() <= {"OK", "NOT_READY"}, f"the server logged {tally(logged)}")
    report.require(logged["OK"] == seen["right"], "a call ran, but its result never arrived")
    return report


def small(caller):
    word, response = caller.send(caller.place(grow(MIB)).SerializeToString())
    if word != "OK":
        return word
    return "right" if caller.result(response, MIB) == b"\1".ljust(MIB, b"\0") else "wrong"


def streamed(caller):
    stream = caller.wire.stream(timeout=CALL_SECONDS).send(header(echo(PIECES * MIB)))
    try:
        stream.go_ahead()
    except grpc.RpcError as refusal:
        return outcome(refusal)
    if stream.send(*[PIECE] * PIECES).finish().outcome() != "OK":
        return "lost"
    read = messages.ExecuteStreamResponse.FromString
    data = b"".join(read(reply).chunk for reply in stream.replies)
    return "right" if data == read(PIECE).chunk * PIECES else "wrong"
