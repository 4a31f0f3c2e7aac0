import numpy as np
import pytest

import opwire
from opwire._cli import main
from opwire._wire import messages
from opwire_kernels.families import operators
from tests.support.images import method_arguments, operator_results
from tests.tenancy.devices import LEFTOVER
from tests.tenancy.team import token
from tests.tenancy.wire import chunk, echo, outcome


def test_another_tenants_handle_is_like_one_that_never_was(lab):
    lab.start()
    kept = lab.client("ann").put(np.arange(4, dtype=np.uint8))
    with pytest.raises(opwire.NotFound):
        lab.client("bob").pad(kept, [(0, 0)])

    def answer(handle):
        request = echo(5)  # The wrong length, which only its owner may learn.
        request.handles["x"] = handle
        call = lab.wire("bob").future("Execute", request)
        return outcome(call), call.details().partition("(call")[0]

    assert answer(kept._handle) == answer("0" * 32)
    assert answer(kept._handle)[0] == "UNKNOWN_HANDLE"


def test_another_tenant_can_neither_use_a_lease_nor_free_its_tensors(lab):
    lab.start()
    kept, bob = lab.client("ann").put(np.arange(4)), lab.wire("bob")
    lease, handles = kept._lease.id, [kept._handle]
    calls = [
        ("RenewLease", messages.RenewLeaseRequest(lease=lease, free_handles=handles)),
        ("RenewLease", messages.RenewLeaseRequest(lease=bob.lease(), free_handles=handles)),
        ("ReleaseLease", messages.ReleaseLeaseRequest(lease=lease)),
    ]
    assert [outcome(bob.future(*call)) for call in calls] == ["UNKNOWN_LEASE", "OK", "OK"]
    assert bob.start(echo(4, keep=True, lease=lease)).outcome() == "UNKNOWN_LEASE"
    assert kept.numpy().tolist() == [0, 1, 2, 3]


def test_an_upload_that_is_cut_short_is_neither_returned_nor_kept(lab):
    lab.start()
    bob = lab.wire("bob")
    for request in (echo(4096), echo(4096, keep=True, lease=bob.lease())):
        stream = bob.start(request).go_ahead().send(chunk(bytes(100))).finish()
        assert (stream.outcome(), stream.replies) == ("MALFORMED_REQUEST", [])
    lab.assert_nothing_held()


@pytest.mark.parametrize("name", operators())
def test_no_result_shows_what_was_in_memory_before(lab, name):
    lab.start()
    operator = operators()[name]
    arguments = dict.fromkeys(operator.optional_inputs) | next(iter(operator.probes()))
    results = operator_results(getattr(lab.client("ann"), name)(**method_arguments(arguments)))
    for result in results if isinstance(results, tuple) else [results]:
        assert bytes([LEFTOVER] * 4) not in result.tobytes()


def test_status_shows_the_callers_own_memory_and_queue(lab, capsys, monkeypatch):
    lab.start(ann='memory = "4KiB"')
    ann = lab.wire("ann")
    ann.start(echo(3072)).go_ahead()
    ann.start(echo(3072))
    lab.wait_for("ann", waiting=1)
    theirs = str(lab.client("bob").info())
    assert "0 B of" in theirs
    assert "0 running, 0 waiting" in theirs
    monkeypatch.setenv("OPWIRE_TOKEN", token("ann"))
    assert main(["status", lab.server.address]) == 0
    printed = capsys.readouterr().out
    assert "3 KiB of 4 KiB" in printed
    assert "1 running, 1 waiting" in printed
