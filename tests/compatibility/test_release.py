"""The released client with today's server, and today's client with the released server.

Each pair must do what the released client and server do together.
"""

import contextlib
import functools
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from tests.compatibility import job
from tests.compatibility.outcomes import assert_same, server_flags
from tests.support.released import ReleaseMissingError, released_tree, server_of
from tests.support.servers import ROOT, child_environment
from tests.support.sockets import forwarded, socket_path

# Nothing that the released server does not know may be dropped in silence.
_ASK_FOR_MORE = """
import sys, numpy, opwire, pytest
x, weight = numpy.ones((1, 1, 1, 1), "int8"), numpy.ones((1, 2, 1, 1, 1), "int8")
for new in ({"weight_scale": [1, 2]}, {"weight_scale": 1, "activation": "silu"}):
    with opwire.Client(sys.argv[1]) as client, pytest.raises(opwire.Unimplemented, match="newer"):
        client.batch_conv_bias(x, weight, x_scale=1, out_scale=1, **new)
with opwire.Client(sys.argv[1]) as client:
    graph = client.graph()
    for run in (
        lambda: client.call("acme.shrink", x, level=0.5),
        lambda: client.call("acme.shrink", numpy.ones(8 << 20, "int8")),
        lambda: graph.run(graph.call("acme.shrink", graph.cast(x, "float32"))),
    ):
        with pytest.raises(opwire.Unimplemented, match="newer"):
            run()
for name, *arguments in (
    ("matmul", x, x), ("conv2d", x, x), ("add", x, 1), ("exp", x), ("sum", x), ("concat", [x, x]),
    ("getitem", x, 0), ("top_k", x, 1), ("take", x, x), ("softmax", x), ("one_hot", x, 2),
    ("decode_images", [b"x"], 4), ("image_sizes", [b"x"]), ("encode_images", x),
):
    with opwire.Client(sys.argv[1]) as client:
        with pytest.raises(opwire.Unimplemented, match=client.info().version):
            getattr(client, name)(*arguments)
"""
_ADMINISTER = """
import contextlib, io, sys
from opwire._cli import main
for command in (["calls"], ["cancel", "0" * 12], ["tenants"], ["free", "ann"], ["top"]):
    with contextlib.redirect_stderr(io.StringIO()) as said:
        assert main([*command, sys.argv[1]]) == 1
    assert "is too old for this command" in said.getvalue(), said.getvalue()
"""
# The released client has no `Cancelled`, but must not send the call again. Its upload waits in
# `progress`, where the call is cancelled; a second attempt would get through.
_BE_CANCELLED = """
import re, sys, grpc, numpy, opwire, pytest
channel, cancelled = grpc.insecure_channel(sys.argv[1], [("grpc.enable_http_proxy", 0)]), []
def ask(method, request):
    call = channel.unary_unary(f"/opwire.v1.AdminService/{method}")
    return call(request, metadata=[("authorization", "Bearer secret-of-ann")])
def cancel_once(done, total):
    if not cancelled:
        id_field = re.search(rb"\\n\\x0c[0-9a-f]{12}", ask("ListCalls", b""))[0]
        cancelled.append(ask("CancelCall", id_field))
with opwire.Client(sys.argv[1]) as client, pytest.raises(opwire.Error, match="tenant cancelled"):
    client.with_options(progress=cancel_once).pad(numpy.zeros(4 << 20, "uint8"), [(0, 0)])
"""
# It makes no reports and knows no traces, and asking for them does no harm.
_REPORT_AND_TRACE = """
import sys, numpy, opwire, pytest
from opentelemetry.sdk.trace import TracerProvider
reports, tracer = [], TracerProvider().get_tracer("test")
with opwire.Client(sys.argv[1]) as client, tracer.start_as_current_span("job"):
    client = client.with_options(report=reports.append)
    for length in (10, 8 << 20):
        client.pad(numpy.ones(length, "int8"), [(1, 0)])
        report = reports.pop()
        assert (report.sent_bytes, report.received_bytes) == (length, length + 1)
        assert (report.call_id, report.device_seconds, report.nodes) == ("", 0, ())
        assert report.seconds > 0
    with pytest.raises(opwire.InvalidArgument) as caught:
        client.pad([1], [(2, 0)], mode="reflect")
    assert [report.call_id for report in reports] == [caught.value.call_id] != [""]
"""
_REFUSALS = {
    "argument, unary": ("InvalidArgument", "BAD_ARGUMENT"),
    "argument, streamed": ("InvalidArgument", "BAD_ARGUMENT"),
    "index, unary": ("InvalidArgument", "BAD_ARGUMENT"),
    "index, streamed": ("InvalidArgument", "BAD_ARGUMENT"),
    "algorithm": ("InvalidArgument", "NO_ALGORITHM"),
    "work": ("ResourceExhausted", "WORK_LIMIT"),
    "quota": ("ResourceExhausted", "MEMORY_LIMIT"),
    "another's tensor": ("NotFound", "UNKNOWN_HANDLE"),
    "wrong token, unary": ("Unauthenticated", "BAD_CREDENTIALS"),
    "wrong token, streamed": ("Unauthenticated", "BAD_CREDENTIALS"),
    "no token": ("Unauthenticated", "BAD_CREDENTIALS"),
}


@contextlib.contextmanager
def serving(tree, folder):
    with server_of(tree, *server_flags(folder)) as server:
        yield server.address


def python_with_client(tree, *arguments):
    environment = child_environment(PYTHONPATH=str(tree / "client"), OPWIRE_TOKEN="secret-of-ann")
    done = subprocess.run(
        [sys.executable, "-P", *arguments], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_job(tree, address, folder):
    python_with_client(tree, job.__file__, address, folder / "outcomes")
    source, outcomes = pickle.loads((folder / "outcomes").read_bytes())
    assert Path(source).is_relative_to(tree)
    return outcomes


@pytest.mark.slow
# One test, since each process that runs a part of it would have to start the same servers.
def test_either_side_may_be_the_released_one(tmp_path):
    try:
        released = released_tree()
    except ReleaseMissingError as missing:
        pytest.skip(str(missing))
    outcomes = functools.partial(run_job, folder=tmp_path)
    with serving(released, tmp_path) as old_server, serving(ROOT, tmp_path) as new_server:
        expected = outcomes(released, old_server)
        for name, (kind, reason) in _REFUSALS.items():
            assert expected[f"Client: errors: {name}"] == [kind, reason, True]
        python_with_client(ROOT, "-c", _ASK_FOR_MORE, old_server)
        python_with_client(ROOT, "-c", _ADMINISTER, old_server)
        python_with_client(released, "-c", _BE_CANCELLED, new_server)
        python_with_client(ROOT, "-c", _REPORT_AND_TRACE, old_server)
        for client, server in (released, new_server), (ROOT, old_server):
            assert_same(outcomes(client, server), expected)
            assert "deform_conv2d" in python_with_client(client, "-m", "opwire", "status", server)
        with socket_path() as path, forwarded(path, old_server) as behind_a_socket:
            Path(f"{path}.shm").touch()  # So that the client asks it for a region.
            assert_same(outcomes(ROOT, behind_a_socket), expected)
