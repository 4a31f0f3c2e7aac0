"""Many large uploads at once must not take the server beyond its memory limit."""

import threading

import grpc
import numpy as np

import opwire
from opwire._wire import messages
from opwire._wire.framing import CHUNK_BYTES, MAX_MESSAGE_BYTES
from opwire_server._frontend.held import MAX_STREAMS_PER_TENANT
from tests.held.streams import batch_of_one
from tests.local.regions import RawRegion
from tests.stress.harness import Report, at_once, mebibytes, serving, tally
from tests.stress.ways import CALL_SECONDS
from tests.tenancy.team import connect
from tests.tenancy.wire import MIB, Wire, chunk, echo, header, outcome, path

OVERHEAD = 512 * MIB
_DEAF_SECONDS = 5  # How long a held stream's client goes on sending before it reads.


def run(way, short):
    count, size, limit = (48, 16 * MIB, 64 * MIB) if short else (200, 64 * MIB, 512 * MIB)
    report = Report(f"{count} uploads of {mebibytes(size)} at once, limit {mebibytes(limit)}")
    data = np.random.default_rng(0).integers(0, 256, size + count, np.uint8)
    unruly, refusals = _UNRULY[way]
    call_size = CHUNK_BYTES if way == "held" else size  # A held stream takes nothing much larger.
    beside_the_limit = {
        "execute": 0,
        "held": min(count, MAX_STREAMS_PER_TENANT) * MAX_MESSAGE_BYTES,  # gRPC's, for each stream.
        "shared": 2 * limit,  # One tenant's half of --shared-memory-limit.
    }
    bound = limit + beside_the_limit[way] + OVERHEAD
    flags = "--memory-limit", limit, "--shared-memory-limit", 4 * limit
    with serving(report, way, *flags, quick=short) as server:

        def by_hand(tenant):
            with Wire(server, tenant) as wire:
                try:
                    return unruly(server, wire, data[:size])
                except grpc.RpcError as failure:
                    return outcome(failure)

        # The peak never falls, so the round that should take least comes first.
        rounds = [
            ("no token", lambda _: by_hand(None), {"BAD_CREDENTIALS"}),
            ("unruly", lambda _: by_hand("ann"), {"right", "OVERLOADED", *refusals}),
            (
                "orderly",
                lambda number: orderly(server, data[number : number + size], call_size),
                {"right", "OVERLOADED"},
            ),
        ]
        report.figures.append(f"at rest {mebibytes(server.peak_rss())}")
        for name, upload, acceptable in rounds:
            outcomes, peak = at_once(count, upload), server.peak_rss()
            report.figures.append(f"{name}: {tally(outcomes)}, peak RSS {mebibytes(peak)}")
            report.require(outcomes.keys() <= acceptable, f"{name}: a call ended badly")
            report.require(peak <= bound, f"{name}: too much memory")
        report.require(outcomes["right"], "no upload got through")
    return report


def orderly(server, array, call_size):
    with connect(server, "ann", timeout=CALL_SECONDS) as client:
        try:
            parts = array.reshape(-1, call_size)
            same = all(np.array_equal(client.graph().run(part), part) for part in parts)
            return "right" if same else "wrong"
        except opwire.Error as error:
            return error.reason or type(error).__name__


def ignore_the_go_ahead(server, wire, array):
    pieces = [chunk(array[:CHUNK_BYTES].data)] * (array.size // CHUNK_BYTES)
    stream = wire.stream(timeout=CALL_SECONDS).send(header(echo(array.size)), *pieces).finish()
    if (word := stream.outcome()) != "OK":
        return word
    return "right" if stream.replies[2:] == pieces else "wrong"


def send_before_reading(server, wire, array):
    """Ends as its worst call does. It does stop sending once it has read that it should."""
    request, sent, words = echo(CHUNK_BYTES), [], []
    request.data.append(array[:CHUNK_BYTES].tobytes())
    finished, closing = threading.Event(), threading.Event()

    def batches():
        while len(sent) < array.size // CHUNK_BYTES and not closing.is_set():
            sent.append(None)
            yield batch_of_one(len(sent), request, {})
        finished.set()

    method = wire.channel.stream_stream(path("ExecuteMany"))
    call = method(batches(), metadata=wire.metadata, timeout=CALL_SECONDS)
    call.add_done_callback(lambda _: finished.set())
    finished.wait(_DEAF_SECONDS)
    for message in map(messages.ExecuteManyResponse.FromString, call):
        if message.closing:
            closing.set()
        for reply in message.replies:
            is_right = reply.response.data == request.data
            words.append(reply.failure.reason or ("right" if is_right else "wrong"))
    if len(words) != len(sent):
        return "no reply"
    return max(words, key=lambda word: {"right": 0, "OVERLOADED": 1}.get(word, 2))


def take_a_region(server, wire, array):
    with RawRegion(wire, server.ready["local_socket"], 2 * array.size) as region:
        region.bytes[: array.size] = array
        if (word := region.outcome(echo(array.size), results=array.size)) != "OK":
            return word
        return "right" if np.array_equal(region.bytes[array.size :], array) else "wrong"


# For each way, a client that takes all that it can, and what it may be told besides OVERLOADED.
_UNRULY = {
    "execute": (ignore_the_go_ahead, {"MALFORMED_REQUEST"}),
    "held": (send_before_reading, {"RESOURCE_EXHAUSTED"}),  # Too many streams.
    "shared": (take_a_region, {"MEMORY_LIMIT"}),
}
