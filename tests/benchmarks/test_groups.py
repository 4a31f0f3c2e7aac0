"""Every row's code runs, at tiny sizes. The times mean nothing and are not looked at."""

import contextlib
import dataclasses
import re

import pytest

from opwire_kernels.engine import Engine
from tests.support.released import released_tree
from tests.support.servers import ServerProcess


@pytest.fixture(scope="module")
def server():
    with ServerProcess(quick=True) as started:
        yield started


@pytest.fixture
def one_server(server, monkeypatch, run_group):
    """Rows share a server, where each would start its own."""
    from benchmarks import wire
    from benchmarks.jobs import frame
    from benchmarks.service import calls, growth, start_up, streaming

    for module in (wire, frame, calls, growth, start_up, streaming):
        monkeypatch.setattr(module, "ServerProcess", lambda **_: contextlib.nullcontext(server))


def assert_all_measured(status, document):
    assert [row for row in document["rows"] if "FAILED" in row] == []
    assert {target["verdict"] for target in document["targets"]} <= {"reached", "missed"}
    assert status == 0


def algorithms_timed(document):
    rows = [row for row in document["rows"] if row["table"].endswith("algorithms")]
    return set(re.findall(r"\w+", " ".join(f"{row['default']} {row['others']}" for row in rows)))


@pytest.mark.slow
def test_cpu(run_group):
    status, document = run_group("cpu")
    assert_all_measured(status, document)
    assert {"tiled", "direct", "gather", "fold_borders"} <= algorithms_timed(document)


@pytest.mark.slow
@pytest.mark.usefixtures("one_server")
def test_gpu_on_the_emulator(run_group, emulated, monkeypatch):
    from benchmarks import gpu
    from benchmarks.contest import Arena

    arena = Arena(Engine(emulated.device), "cpu")
    monkeypatch.setattr(gpu, "_open_arena", lambda: contextlib.nullcontext(arena))
    status, document = run_group("gpu")
    assert_all_measured(status, document)
    assert {"exact_scatter", "mma_implicit_gemm", "dp4a_gemm"} <= algorithms_timed(document)


@pytest.mark.slow
def test_queueing(run_group):
    pytest.importorskip("tests.mock_cuda.installation", reason="the mock needs CuPy and cuBLAS")
    released_tree()  # Skips where there is no history.
    assert_all_measured(*run_group("queueing"))


@pytest.mark.slow
@pytest.mark.usefixtures("one_server")
def test_wire_without_triton(run_group, tiny, monkeypatch):
    from benchmarks import triton_peer

    def refuse():
        raise triton_peer.UnavailableError("this is a test")

    monkeypatch.setattr(triton_peer, "client_python", refuse)
    status, document = run_group("wire", dataclasses.replace(tiny, only=re.compile("^Wire:")))
    assert status == 0
    assert document["facts"]["Triton"] == "skipped, because this is a test"
    assert {target["verdict"] for target in document["targets"]} == {"not measured"}
    assert len(document["rows"]) == 3
    assert all({"opwire", "Arrow Flight", "raw TCP"} <= row.keys() for row in document["rows"])


@pytest.mark.slow
def test_shared_memory_against_tcp(run_group, tiny):
    only = re.compile("Shared memory: 6 MiB")
    status, document = run_group("wire", dataclasses.replace(tiny, only=only))
    (row,) = document["rows"]
    assert (status, row["peer"]) == (0, "opwire over TCP")
    assert row["ratio"]["value"] == row["its time"]["median"] / row["opwire"]["median"]


@pytest.mark.slow
def test_an_async_client_against_the_release(run_group, tiny):
    status, document = run_group("wire", dataclasses.replace(tiny, only=re.compile("AsyncClient")))
    ((row,), target) = document["rows"], document["targets"][-1]
    assert (status, target["rows"]) == (0, 1)
    assert row["ratio"]["value"] == row["released"]["median"] / row["opwire"]["median"]


@pytest.mark.slow
@pytest.mark.usefixtures("one_server")
def test_service(run_group, tiny):
    only = re.compile("^(?!Reports and traces)")  # The cold start too.
    assert_all_measured(*run_group("service", dataclasses.replace(tiny, only=only)))


@pytest.mark.slow
def test_reports_and_traces(run_group, tiny):
    pytest.importorskip("opentelemetry.sdk")
    only = re.compile("^Reports and traces")
    status, document = run_group("service", dataclasses.replace(tiny, only=only))
    assert (status, len(document["rows"])) == (0, 5)


@pytest.mark.slow
@pytest.mark.usefixtures("one_server")
def test_jobs(run_group):
    assert_all_measured(*run_group("jobs"))


def test_a_row_that_disagrees_fails_and_the_next_still_runs(run_group, tiny, monkeypatch):
    from benchmarks.workloads import padding

    real = padding.pad
    monkeypatch.setattr(padding, "pad", lambda x, widths, mode: real(x, widths, "reflect"))
    only = re.compile(r"pad, (replicate|reflect), float32")
    status, document = run_group("cpu", dataclasses.replace(tiny, only=only))
    wrong, right = document["rows"]
    assert "row_copy and torch differ" in wrong["FAILED"]
    assert "FAILED" not in right
    assert "failed" in {target["verdict"] for target in document["targets"]}
    assert status == 1
