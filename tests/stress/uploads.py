"""Many large uploads at once must not take the server beyond its memory limit."""

import numpy as np

import opwire
from opwire._wire.framing import CHUNK_BYTES
from tests.stress.harness import CALL_SECONDS, Report, at_once, mebibytes, serving, tally
from tests.tenancy.team import connect
from tests.tenancy.wire import MIB, Wire, chunk, echo, header

OVERHEAD = 512 * MIB


def run(short):
    count, size, limit = (48, 16 * MIB, 64 * MIB) if short else (200, 64 * MIB, 512 * MIB)
    report = Report(f"{count} uploads of {mebibytes(size)} at once, limit {mebibytes(limit)}")
    data = np.random.default_rng(0).integers(0, 256, size + count, np.uint8)
    piece = chunk(data[:CHUNK_BYTES].data)
    with serving(report, "--memory-limit", limit, quick=short) as server:
        # The peak never falls, so the round that should take least comes first.
        rounds = [
            ("no token", lambda _: unruly(server, None, size, piece), {"BAD_CREDENTIALS"}),
            (
                "ignoring the go-ahead",
                lambda _: unruly(server, "ann", size, piece),
                {"right", "MALFORMED_REQUEST", "OVERLOADED"},
            ),
            (
                "waiting for it",
                lambda number: orderly(server, data[number : number + size]),
                {"right", "OVERLOADED"},
            ),
        ]
        report.figures.append(f"at rest {mebibytes(server.peak_rss())}")
        for name, upload, acceptable in rounds:
            outcomes, peak = at_once(count, upload), server.peak_rss()
            report.figures.append(f"{name}: {tally(outcomes)}, peak RSS {mebibytes(peak)}")
            report.require(outcomes.keys() <= acceptable, f"{name}: a call ended badly")
            report.require(peak <= limit + OVERHEAD, f"{name}: too much memory")
        report.require(outcomes["right"], "no upload got through")
    return report


def orderly(server, array):
    with connect(server, "ann", timeout=CALL_SECONDS) as client:
        try:
            return "right" if np.array_equal(client.graph().run(array), array) else "wrong"
        except opwire.Error as error:
            return error.reason or type(error).__name__


def unruly(server, tenant, size, piece):
    pieces = [piece] * (size // CHUNK_BYTES)
    with Wire(server, tenant) as wire:
        stream = wire.stream(timeout=CALL_SECONDS).send(header(echo(size)), *pieces).finish()
        if (outcome := stream.outcome()) != "OK":
            return outcome
        return "right" if stream.replies[2:] == pieces else "wrong"
