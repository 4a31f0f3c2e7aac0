"""Memory that is admitted can be had: on CuPy's real pools, and a card of 80 GiB."""

import bisect
import collections
import random

import cupy
import grpc
import pytest

from opwire._wire import messages
from opwire_kernels.devices.cuda import cupy_gpu, cupy_memory
from opwire_kernels.tensors import spec
from tests.support.servers import wait_until
from tests.tenancy.wire import MIB, chunk, echo, grow, outcome

GIB = 1 << 30


@pytest.fixture(autouse=True)
def untouched_memory(card):
    card.computes = False


class Tenant:
    """Makes calls of any size with a byte of input, and counts how they end."""

    def __init__(self, wire):
        self.outcomes = collections.Counter()
        self.handles = []
        self.uploads = []  # Admitted, and holding their memory.
        self._wire = wire
        self._lease = wire.lease()

    def keep(self, *sizes):
        """Each size is a node that pads the one before, and the last is kept."""
        request = grow(sizes[0])
        for number, size in enumerate(sizes[1:]):
            node = request.program.nodes.add(inputs={"x": request.program.results[0].name})
            node.outputs.append(f"y{number}")
            node.pad.pad_width.add(back=size - sizes[number])
            request.program.results[0].name = f"y{number}"
        return self._run(request)

    def keep_many(self, size, count):
        request = grow(size)
        for number in range(count - 1):
            node = request.program.nodes.add()
            node.CopyFrom(request.program.nodes[0])
            node.outputs[0] = request.program.results.add(name=f"y{number}").name
        return self._run(request)

    def free(self, handles):
        request = messages.RenewLeaseRequest(lease=self._lease, free_handles=handles)
        self._wire.future("RenewLease", request).result()
        self.handles = [handle for handle in self.handles if handle not in handles]

    def start_upload(self, size):
        stream = self._wire.start(echo(size))
        try:
            self.uploads.append(stream.go_ahead())
        except grpc.RpcError as refusal:
            self.outcomes[outcome(refusal)] += 1

    def abandon_upload(self):
        call = self.uploads.pop().call
        call.cancel()
        self.outcomes[outcome(call) if call.trailing_metadata() else "abandoned"] += 1

    def largest_call(self):
        """The most bytes that the server says it has room for."""

        def is_refused(size):
            plan = messages.PlanRequest(program=grow(size).program)
            return outcome(self._wire.future("Plan", plan)) != "OK"

        return bisect.bisect(range(1, 80 * GIB, MIB), False, key=is_refused) * MIB - MIB + 1

    def _run(self, request):
        request.lease = self._lease
        for result in request.program.results:
            result.keep = True
        call = self._wire.future("Execute", request)
        self.outcomes[outcome(call)] += 1
        if call.exception():
            return []
        handles = [
            kept.handle for kept in messages.ExecuteResponse.FromString(call.result()).outputs
        ]
        self.handles += handles
        return handles


def random_use(lab, seed, steps=150):
    """Returns how the calls ended."""
    chance = random.Random(seed)
    tenants = [Tenant(lab.wire(name)) for name in ("ann", "bob", "cat")]

    def size():
        return int(2 ** chance.uniform(*chance.choice([(0, 36), (30, 36)])))

    for _ in range(steps):
        if any(tenant.outcomes["OUT_OF_MEMORY"] for tenant in tenants):
            break
        tenant, step = chance.choice(tenants), chance.randrange(20)
        if step < 5:
            tenant.free(tenant.keep(*sorted(size() for _ in range(chance.randint(1, 3)))))
        elif step < 9:
            tenant.keep(size())
        elif step < 10:  # The sizes that waste most of their pages.
            tenant.keep_many(chance.choice([3000, MIB // 2, MIB + 1, 2 * MIB + 1]), 600)
        elif step < 14:
            tenant.free([handle for handle in tenant.handles if chance.random() < 0.7])
        elif step < 15:
            tenant.start_upload(size())
        elif step < 18 and tenant.uploads:
            tenant.abandon_upload()
        elif (largest := tenant.largest_call()) > 0:
            tenant.free(tenant.keep(largest))
    for tenant in tenants:
        while tenant.uploads:
            tenant.abandon_upload()
    return sum((tenant.outcomes for tenant in tenants), collections.Counter())


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("limit", ["68GiB", "80GiB"])
def test_no_admitted_call_runs_out_of_memory(lab, seed, limit):
    lab.start(memory_limit=limit, wait_limit=0.02, stall_limit=1000)
    outcomes = random_use(lab, seed)
    assert outcomes.keys() <= {"OK", "MEMORY_LIMIT", "OVERLOADED", "abandoned"}
    assert outcomes["OK"] > 40


@pytest.mark.slow
def test_that_finds_a_pool_which_cuts_its_blocks(lab, monkeypatch):
    def take_from_one_pool(blocks, nbytes):
        pool = blocks._pools.setdefault(0, cupy.cuda.MemoryPool(blocks._driver.malloc))
        return pool.malloc(nbytes)

    monkeypatch.setattr(cupy_memory.Blocks, "take", take_from_one_pool)
    lab.start(wait_limit=0.02, stall_limit=1000)
    assert random_use(lab, seed=0)["OUT_OF_MEMORY"]


@pytest.mark.slow
def test_that_finds_a_ledger_which_ignores_pages(lab, monkeypatch):
    monkeypatch.setattr(cupy_gpu.CupyGpu, "page_bytes", 0)
    lab.start(memory_limit="80GiB", wait_limit=0.02, stall_limit=1000)
    assert random_use(lab, seed=0)["OUT_OF_MEMORY"]


def test_a_large_call_follows_another_and_a_small_tensor_pins_neither(card, lab):
    lab.start()
    ann, bob = Tenant(lab.wire("ann")), Tenant(lab.wire("bob"))
    ann.free(ann.keep(40 * GIB))
    ann.keep(3000)
    bob.free(bob.keep(4 * MIB, 45 * GIB))
    assert ann.outcomes + bob.outcomes == {"OK": 3}
    lab.server.pipeline.engine.device.release_idle_memory()
    assert card.memory.used == cupy_memory.PAGE_BYTES


def test_quotas_count_bytes_and_a_refusal_for_pages_says_so(card, lab):
    card.memory.size = GIB
    lab.start(ann='memory = "600MiB"')
    ann = Tenant(lab.wire("ann"))
    assert ann.keep_many(MIB + 1, 400)
    client = lab.client("ann")
    assert client.info().memory_used == 400 * (MIB + 1)
    refused = lab.wire("ann").future("Plan", messages.PlanRequest(program=grow(190 * MIB).program))
    assert outcome(refused) == "MEMORY_LIMIT"
    assert "the device, which rounds sizes up, has 960" in refused.details()


def test_the_cache_stays_near_the_memory_limit(card, lab):
    lab.start(memory_limit="4GiB")
    ann, most = Tenant(lab.wire("ann")), 0
    for size in range(GIB, 3 * GIB, 100 * MIB):
        ann.free(ann.keep(size))
        most = max(most, card.memory.used)
    assert 3 * GIB < most < 4.5 * GIB


def test_tensors_of_nearly_one_size_share_a_block(card, gpu):
    for size in range(GIB - 10 * MIB, GIB, MIB):
        gpu.allocate(spec(size, "uint8"))
    assert card.counts["cudaMalloc"] == 1


def test_a_full_cache_gives_up_what_was_not_used_for_longest(card, gpu):
    gpu.limit_cache(2 * GIB)
    for size in (512, 1024, 640, 512, 256):  # The last passes the limit.
        gpu.allocate(spec(size * MIB, "uint8"))
    assert card.memory.used == (640 + 512 + 256) * MIB


@pytest.mark.parametrize(
    ("limit", "mebibytes", "allocations", "waits"),
    [("2GiB", (4, 200), 30, 0), ("68GiB", (500, 8000), 180, 40)],
)
def test_calls_of_varied_sizes_reuse_blocks(card, lab, limit, mebibytes, allocations, waits):
    lab.start(memory_limit=limit)
    ann, chance = Tenant(lab.wire("ann")), random.Random(0)
    card.counts.clear()
    for _ in range(150):
        size = chance.randint(*mebibytes) * MIB
        ann.free(ann.keep(size, size + size // 2))
    assert ann.outcomes == {"OK": 150}
    assert card.counts["cudaMalloc"] <= allocations
    assert card.counts["cudaDeviceSynchronize"] <= waits


def test_a_cancelled_upload_counts_until_its_copy_has_let_go(card, lab):
    lab.start()
    card.running.clear()
    upload = lab.wire("ann").start(echo(40 * GIB)).go_ahead()
    upload.send(*[chunk(bytes(2 * MIB))] * 17)
    wait_until(lambda: card.counts["waits"])  # The ring is full.
    upload.call.cancel()
    lab.wait_for("ann", calls=0)
    assert lab.ledger.reserved == 40 * GIB
    bob = Tenant(lab.wire("bob"))
    large = lab.pool.submit(bob.keep, 60 * GIB)
    lab.wait_for("bob", waiting=1)
    card.running.set()
    assert large.result()
