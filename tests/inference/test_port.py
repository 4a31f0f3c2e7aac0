"""Who may use --inference-listen, and how much."""

import asyncio
import contextlib
import hashlib
import threading
import types

import grpc
import numpy as np
import pytest

from opwire._wire.status import read_trailer
from opwire_server._config.settings import read_settings
from opwire_server._frontend.inference.messages import SERVICE
from opwire_server._server import Server
from tests.cluster.certificates import Certificates
from tests.inference.raw_client import RawClient, request_for, serialize
from tests.support.servers import new_device, running, wait_until
from tests.tenancy.scraping import Scrape
from tests.tenancy.team import replace_file, tenants_file, token
from tests.tenancy.wire import Wire, echo

Code = grpc.StatusCode
SLOTS = 8  # Messages of the largest size that fit --host-memory-limit.
PORT = {"inference_listen": "127.0.0.1:0"}
MIB = 1 << 20


def padding(size, added=0):
    request = request_for("pad", x=np.ones(size, np.uint8), pad_width=[[added, 0]])
    return serialize("ModelInfer", request)


def reason(call):
    return read_trailer(call.trailing_metadata())[1].reason


@pytest.fixture
def tenants(tmp_path):
    """Each tenant's token is its name."""
    path = tmp_path / "tenants.toml"
    entry = '[tenants.{}]\ntoken_sha256 = "{}"\nmemory = "{}"\n'
    quotas = {"small": "1MiB", "large": "1GiB"}
    path.write_text(
        "".join(
            entry.format(name, hashlib.sha256(name.encode()).hexdigest(), memory)
            for name, memory in quotas.items()
        )
    )
    return path


@pytest.fixture
def held_request():
    """Makes request iterators that yield once the test is over, or has called `release`."""
    released = threading.Event()

    def requests():
        released.wait()
        yield padding(1)

    requests.release = released.set
    yield requests
    released.set()


def test_beyond_loopback_it_needs_a_guard(tenants):
    with pytest.raises(ValueError, match=r"--inference-listen 0\.0\.0\.0:8001 is beyond loopback"):
        read_settings(inference_listen=":8001")
    assert read_settings(inference_listen=":8001", tenants=tenants).inference_listen.port == 8001


@pytest.mark.parametrize("token", [None, "wrong"])
def test_only_the_probes_need_no_token(tenants, token):
    with running(tenants=tenants, **PORT) as server, RawClient(server, token) as stranger:
        assert stranger.call("ServerLive").live
        assert stranger.call("ServerReady").ready
        for method in "ServerMetadata", "ModelReady", "ModelMetadata", "ModelConfig", "ModelInfer":
            assert stranger.start(method, b"").code() == Code.UNAUTHENTICATED


def test_calls_count_against_their_tenant(tenants):
    with running(tenants=tenants, metrics_listen="127.0.0.1:0", **PORT) as server:
        with RawClient(server, "small") as small, RawClient(server, "large") as large:
            assert reason(small.start("ModelInfer", padding(MIB))) == "MEMORY_LIMIT"
            assert large.start("ModelInfer", padding(MIB)).code() == Code.OK
        labels = {"code": "OK", "method": "ModelInfer", "operator": "pad", "tenant": "large"}
        address = server.addresses["metrics_listen"]
        wait_until(lambda: Scrape(address).total("opwire_calls_total", **labels) == 1)


def test_it_has_the_tls_of_the_main_port(tmp_path):
    files = Certificates(tmp_path, "opwire.test")
    pems = files.client_pems
    with running(tls_cert=files.cert, tls_key=files.key, tls_client_ca=files.ca, **PORT) as server:
        for credentials, code in (
            (grpc.ssl_channel_credentials(*pems), Code.OK),
            (grpc.ssl_channel_credentials(pems[0]), Code.UNAVAILABLE),
            (None, Code.UNAVAILABLE),
        ):
            with RawClient(server, None, credentials, "opwire.test") as client:
                assert client.start("ModelInfer", padding(1)).code() == code


def test_a_starting_server_is_live_but_not_ready():
    def probe(engine):
        with RawClient(server) as client:
            answers.append(client.call("ServerLive").live)
            answers.append(client.call("ServerReady").ready)
            answers.append(client.call("ModelReady", name="pad").ready)

    answers = []
    server = Server(read_settings(listen="127.0.0.1:0", **PORT), new_device("cpu"), probe)
    asyncio.run(server.serve(on_ready=server.stop))
    assert answers == [True, False, False]


def test_messages_may_take_an_eighth_of_the_host_memory_limit():
    with running(host_memory_limit="48MiB", **PORT) as server, RawClient(server) as client:
        largest = client.start("ModelInfer", padding(6 * MIB)).result()
        assert largest.raw_output_contents == [b"\1" * 6 * MIB]
        too_large = client.start("ModelInfer", padding(7 * MIB))
        assert too_large.code() == Code.RESOURCE_EXHAUSTED, too_large.details()
        result_too_large = client.start("ModelInfer", padding(1, added=6 * MIB))
        assert result_too_large.code() == Code.RESOURCE_EXHAUSTED
        assert "one message holds 6 MiB" in result_too_large.details()
        assert client.start("ModelInfer", padding(1)).code() == Code.OK


def test_what_protobuf_would_have_to_decode_is_limited(raw):
    contents = {"fp64_contents": np.zeros(MIB // 2 + 1).tolist()}
    typed = serialize("ModelInfer", {"inputs": [{"contents": contents}]})
    assert "Send large tensors raw" in raw.start("ModelInfer", typed).details()
    many = serialize("ModelInfer", {"raw_input_contents": [b""] * 1000})
    assert "over 256 fields" in raw.start("ModelInfer", many).details()


def test_a_tenant_that_fills_its_share_holds_up_nobody_else(tenants, held_request):
    share = SLOTS // 2 + 129  # Those that are read, and 1 MiB each for those that wait.
    with (
        running(tenants=tenants, stall_limit=600, wait_limit=600, **PORT) as server,
        RawClient(server, "small") as busy,
        RawClient(server, "large") as other,
    ):
        calls = [busy.start_with("ModelInfer", held_request()) for _ in range(share + 1)]
        (refused,) = wait_until(lambda: [call for call in calls if call.done()])
        assert reason(refused) == "OVERLOADED"
        assert other.start("ModelInfer", padding(1)).code() == Code.OK
        assert busy.call("ServerReady").ready
        held_request.release()
        assert [call.code() for call in calls].count(Code.OK) == share


def test_a_call_without_a_slot_is_not_read(held_request):
    def request_then_note():
        yield padding(16 * MIB)
        sent.set()  # gRPC asks for more once the message has left.

    sent = threading.Event()
    with (
        running(stall_limit=600, host_memory_limit="256MiB", **PORT) as server,
        RawClient(server) as client,
    ):
        holders = [client.start_with("ModelInfer", held_request()) for _ in range(SLOTS // 2)]
        accounts = server.pipeline.ledger.accounts
        wait_until(lambda: sum(account.calls for account in [*accounts.values()]) == len(holders))
        waiting = client.start_with("ModelInfer", request_then_note())
        assert not sent.wait(0.5)
        holders[0].cancel()
        assert waiting.code() == Code.OK
        held_request.release()


def test_a_request_that_never_comes_loses_its_slot(held_request):
    with running(stall_limit=0.05, **PORT) as server, RawClient(server) as client:
        calls = [client.start_with("ModelInfer", held_request()) for _ in range(SLOTS)]
        assert [reason(call) for call in calls] == ["STALLED"] * SLOTS


def unread_calls(server, tenant, count, size):
    """Returns the connection, which a test must close, and calls whose replies wait for it."""
    wire = Wire(types.SimpleNamespace(address=str(server.addresses["inference_listen"])))
    wire.metadata = [("authorization", f"Bearer {tenant}")]
    request = padding(1, added=size - 1)
    streams = [wire.stream(f"/{SERVICE}/ModelInfer") for _ in range(count)]
    return wire, [stream.send(request).finish() for stream in streams]


def has_stalled(server, tenant, size):
    """Whether the tenant's calls have ended, and left replies of over `size` bytes."""
    account = server.pipeline.ledger.accounts.get(tenant)
    return account is not None and not account.calls and account.buffered > size


@pytest.mark.slow
def test_a_reply_that_is_never_read_loses_its_slot_and_counts_against_its_tenant(tenants):
    limits = {"stall_limit": 2, "host_memory_limit": "32MiB"}
    with running(tenants=tenants, **limits, **PORT) as server:
        wire, unread = unread_calls(server, "large", SLOTS // 2 + 2, 3 * MIB)
        with wire, RawClient(server, "large") as same, RawClient(server, "small") as other:
            wait_until(lambda: has_stalled(server, "large", 18 * MIB))
            assert "unread replies" in same.start("ModelInfer", padding(1)).details()
            assert other.start("ModelInfer", padding(1)).code() == Code.OK
            assert {stream.outcome() for stream in unread} == {"STALLED"}
            wait_until(lambda: not server.pipeline.ledger.accounts)
            assert same.start("ModelInfer", padding(1)).code() == Code.OK


def test_both_ports_draw_on_one_account_of_host_memory(held_request):
    with running(stall_limit=600, **PORT) as server, RawClient(server) as client:
        held = client.start_with("ModelInfer", held_request())
        wait_until(lambda: server.pipeline.host_memory.reserved == 32 * MIB)
        with Wire(server) as wire:
            stream = wire.start(echo(MIB)).go_ahead()
            assert server.pipeline.host_memory.reserved == 34 * MIB
            stream.call.cancel()
        held_request.release()
        assert held.code() == Code.OK
        wait_until(lambda: not server.pipeline.host_memory.reserved)


def test_all_tenants_together_have_only_so_much_room(held_request, tmp_path):
    names = "abc"
    file = replace_file(tmp_path / "tenants", tenants_file(**dict.fromkeys(names, "")))
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(running(tenants=file, stall_limit=600, wait_limit=0.2, **PORT))
        *busy, late = (stack.enter_context(RawClient(server, token(name))) for name in names)
        held = [each.start_with("ModelInfer", held_request()) for each in busy * (SLOTS // 2)]
        wait_until(lambda: server.pipeline.host_memory.reserved == 256 * MIB)
        assert "waited 0.2 s" in late.start("ModelInfer", padding(1)).details()
        held_request.release()
        assert {call.code() for call in held} == {Code.OK}
