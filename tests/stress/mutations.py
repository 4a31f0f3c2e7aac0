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
from tests.stress.harness import CALL_SECONDS, Report, mebibytes, serving
from tests.stress.samples import small_calls
from tests.support.servers import wait_until
from tests.tenancy.team import connect
from tests.tenancy.wire import MIB, Wire, header, outcome

LIMIT, OVERHEAD = 64 * MIB, 512 * MIB
MAX_SEED_BYTES = 256 << 10
ACCEPTABLE = {"OK", *Reason.__members__} - {"INTERNAL", "DEVICE_FAULT", "STALLED", "EXPIRED"}


def run(short):
    count = 1000 if short else 100_000
    report = Report(f"{count:,} seeded mutations of requests and chunk sequences")
    flags = "--memory-limit", LIMIT, "--work-limit=2e7", "--lease=3600"
    with (
        serving(report, *flags, command=["-m", "tests.stress.metered_server"]) as server,
        connect(server, "ann") as client,
        Wire(server, "ann") as wire,
        ThreadPoolExecutor(8) as pool,
    ):
        stored = client.put(np.ones((1, 2, 5, 5), np.float32))
        seeds = valid_requests(client, stored, per_operator=1 if short else 8)
        unchanged = {outcome(wire.future("Execute", seed)) for seed in seeds}
        report.require(unchanged == {"OK"}, f"the valid requests gave {unchanged}")
        words = list(pool.map(lambda number: send_mutant(wire, seeds, number), range(count)))
        peak = server.peak_rss()
        wait_until(lambda: not server.metrics().total("opwire_reserved_bytes"))
    bad = [(number, word) for number, word in enumerate(words) if word not in ACCEPTABLE]
    outcomes = collections.Counter(words)
    report.figures += [
        f"{outcomes['OK']:,} ran, {count - outcomes['OK'] - len(bad):,} refused, {len(bad)} failed",
        f"peak RSS {mebibytes(peak)}",
    ]
    report.require(not bad, f"these mutations failed: {bad[:10]}")
    report.require(peak <= LIMIT + OVERHEAD, "too much memory")
    return report


def valid_requests(client, stored, per_operator):
    graph = client.graph()
    wanted = [getattr(graph, name)(**arguments) for name, arguments in small_calls(per_operator)]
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


def send_mutant(wire, seeds, number):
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
        serialized = request.SerializeToString(deterministic=True)
        if kind == "bytes":
            serialized = mutators.mutate_bytes(generator, serialized)
        return outcome(wire.future("Execute", serialized, CALL_SECONDS))
    chunks = mutators.split_into_chunks(generator, request.data)
    request.ClearField("data")
    parts = [header(request), *chunks]
    if kind == "sequence":
        mutators.mutate_sequence(generator, parts)
    return wire.stream(timeout=CALL_SECONDS).send(*parts).finish().outcome()
