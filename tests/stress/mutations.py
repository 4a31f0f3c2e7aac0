"""No damaged request may crash or hang the server, or make it allocate beyond its plan."""

import collections
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import opwire
from opwire._program import Program
from opwire._wire import messages, tensors
from opwire._wire.status import Reason
from tests.stress import mutators
from tests.stress.harness import Report, mebibytes, serving
from tests.stress.samples import small_calls
from tests.stress.ways import CALL_SECONDS, WAYS
from tests.support.images import method_arguments
from tests.support.servers import wait_until
from tests.tenancy.team import connect
from tests.tenancy.wire import MIB, header

LIMIT, OVERHEAD = 64 * MIB, 512 * MIB
MAX_SEED_BYTES = 256 << 10
CALLERS = 8
ACCEPTABLE = {"OK", *Reason.__members__} - {"INTERNAL", "DEVICE_FAULT", "STALLED", "EXPIRED"}


def run(way, short):
    count = 1000 if short else 100_000
    report = Report(f"{count:,} seeded mutations of requests and chunk sequences")
    flags = "--memory-limit", LIMIT, "--work-limit=2e7", "--lease=3600"
    with (
        serving(report, way, *flags, module="tests.stress.metered_server") as server,
        connect(server, "ann") as client,
        ThreadPoolExecutor(CALLERS) as pool,
    ):
        stored = client.put(np.ones((1, 2, 5, 5), np.float32))
        seeds = valid_requests(client, stored, per_operator=1 if short else 8)
        with WAYS[way](server, "ann") as caller:
            unchanged = {caller.send(caller.place(seed).SerializeToString())[0] for seed in seeds}
        report.require(unchanged == {"OK"}, f"the valid requests gave {unchanged}")

        def send_a_share(first):
            with WAYS[way](server, "ann") as caller:
                return {n: send_mutant(caller, seeds, n) for n in range(first, count, CALLERS)}

        words = dict(collections.ChainMap(*pool.map(send_a_share, range(CALLERS))))
        peak = server.peak_rss()
        wait_until(lambda: not server.metrics().total("opwire_reserved_bytes"))
    bad = [(number, word) for number, word in sorted(words.items()) if word not in ACCEPTABLE]
    outcomes = collections.Counter(words.values())
    report.figures += [
        f"{outcomes['OK']:,} ran, {count - outcomes['OK'] - len(bad):,} refused, {len(bad)} failed",
        f"peak RSS {mebibytes(peak)}",
    ]
    report.require(not bad, f"these mutations failed: {bad[:10]}")
    report.require(peak <= LIMIT + OVERHEAD, "too much memory")
    return report


def valid_requests(client, stored, per_operator):
    graph = client.graph()
    wanted = [
        getattr(graph, name)(**method_arguments(arguments))
        for name, arguments in small_calls(per_operator)
    ]
    programs = [Program(list(each) if isinstance(each, tuple) else [each]) for each in wanted]
    padded = graph.pad(stored, [(0, 0), (0, 0), (1, 1), (2, 0)], mode="reflect")
    programs.append(Program([opwire.keep(padded), graph.resize(padded, 4)]))
    requests = [program.message for program in programs]
    requests[-1].lease, requests[-1].request_id = stored._lease.id, "again"
    seeds = []
    for program, request in zip(programs, requests, strict=True):
        request.data.extend(bytes(tensors.wire_bytes(array)) for array in program.arrays)
        if program.input_bytes <= MAX_SEED_BYTES:
            seeds.append(request)
    return seeds


def send_mutant(caller, seeds, number):
    """The same number always gives the same mutant."""
    generator, request = random.Random(number), messages.ExecuteRequest()
    request.CopyFrom(generator.choice(seeds))
    kind = generator.choices(["fields", "bytes", "stream", "sequence"], [60, 20, 5, 15])[0]
    if kind in ("fields", "stream"):
        for _ in range(generator.choice([1, 1, 2, 3])):
            mutators.mutate_field(generator, request)
        if generator.random() < 0.8:
            mutators.refit_data(generator, request)
    if kind in ("fields", "bytes"):
        request = caller.place(request)
        if request.HasField("placement") and generator.random() < 0.2:
            mutators.mutate_field(generator, request.placement)
        serialized = request.SerializeToString(deterministic=True)
        if kind == "bytes":
            serialized = mutators.mutate_bytes(generator, serialized)
        return caller.send(serialized)[0]
    chunks = mutators.split_into_chunks(generator, request.data)
    request.ClearField("data")
    parts = [header(request), *chunks]
    if kind == "sequence":
        mutators.mutate_sequence(generator, parts)
    return caller.wire.stream(timeout=CALL_SECONDS).send(*parts).finish().outcome()
