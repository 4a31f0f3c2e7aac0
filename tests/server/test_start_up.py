import dataclasses
import gc
import socket
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opwire
import opwire_server
from opwire._cli import main as opwire_command
from opwire_kernels.selfcheck import withdraw_wrong_algorithms
from tests.support.servers import ServerProcess, child_environment, running, wait_until

X = np.arange(4, dtype=np.float32)


def start(*flags, **variables):
    command = [sys.executable, "-m", "opwire_server", *flags]
    done = subprocess.run(
        command, env=child_environment(**variables), capture_output=True, text=True
    )
    assert "Traceback" not in done.stderr
    return done


def test_the_command_serves_until_it_is_told_to_stop(capsys):
    with ServerProcess(
        "--memory-limit", "1gib", "--device=auto", CUDA_VISIBLE_DEVICES=""
    ) as server:
        assert "using the CPU, because" in server.log
        assert opwire_command(["health", server.address]) == 0
        assert opwire_command(["status", server.address]) == 0
        assert "0 B of 1 GiB" in capsys.readouterr().out
        with opwire.Client(server.address) as gpu:
            assert not any(operator.withdrawn for operator in gpu.info().operators.values())
        server.process.terminate()
        assert server.process.wait() == 0
        assert opwire_command(["health", server.address]) == 1
        assert f"no answer from an opwire server at {server.address}" in capsys.readouterr().err


def test_cuda_never_falls_back():
    done = start("--device", "cuda", "--listen", "0", CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 1
    assert "cuda" in done.stderr.lower()


def test_a_bad_flag_is_one_line():
    done = start("--memory-limit", "lots")
    assert done.returncode == 2
    assert done.stderr.startswith("opwire-server: --memory-limit (OPWIRE_MEMORY_LIMIT) is 'lots'")


@pytest.mark.parametrize("setting", ["listen", "health_listen", "metrics_listen"])
def test_a_port_in_use_is_named(cpu_server, setting):
    message = f"{cpu_server.address}: Address already in use.*--{setting.replace('_', '-')}"
    with pytest.raises(RuntimeError, match=message), running(**{setting: cpu_server.address}):
        pass


def test_embedded_serves_inside_its_block_only():
    with opwire_server.embedded(device="cpu", memory_limit="64MiB") as address:
        gpu = opwire.Client(address)
        assert gpu.info().memory_limit == 64 << 20
        assert gpu.pad([1, 2], [(1, 0)]).tolist() == [0, 1, 2]
    with pytest.raises(opwire.Unavailable):
        gpu.info()


def test_a_stopped_server_leaves_no_launcher_behind():
    with running() as server, opwire.Client(server.address) as gpu:
        gpu.pad([1], [(1, 0)])
        launcher = weakref.ref(server.pipeline.launcher)
    del server
    wait_until(lambda: (gc.collect(), launcher() is None)[1], seconds=5)


def test_calls_wait_for_the_check_while_health_fails():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    checking, may_finish = threading.Event(), threading.Event()

    def check(engine):
        checking.set()
        may_finish.wait()

    def visit():
        try:
            checking.wait()
            assert opwire_command(["health", address]) == 1
            threading.Timer(0.2, may_finish.set).start()
            return opwire.Client(address).pad(X, [(0, 0)]), may_finish.is_set()
        finally:
            may_finish.set()

    with ThreadPoolExecutor() as pool:
        visited = pool.submit(visit)
        with running(listen=address, check=check):
            result, waited = visited.result()
    assert waited
    np.testing.assert_array_equal(result, X)


def with_wrong_padding(*, keep_right_one):
    def check(engine):
        right = engine.algorithms["pad"][0]
        wrong = dataclasses.replace(right, name="wrong", run=lambda run, problem, x, y: run.zero(y))
        engine.algorithms["pad"] = (wrong, right) if keep_right_one else (wrong,)
        engine.operators = {"pad": engine.operators["pad"]}
        withdraw_wrong_algorithms(engine)

    return check


def test_a_wrong_algorithm_is_withdrawn_and_reported(caplog):
    check = with_wrong_padding(keep_right_one=True)
    with running(check=check) as server, opwire.Client(server.address) as gpu:
        np.testing.assert_array_equal(gpu.pad(X, [(0, 0)]), X)
        assert "elements are wrong" in gpu.info().operators["pad"].withdrawn["wrong"]
        with pytest.raises(opwire.InvalidArgument, match="withdrawn"):
            gpu.with_options(algorithm={"pad": "wrong"}).pad(X, [(0, 0)])
    assert "withdrew algorithm wrong of pad" in caplog.text


def test_an_operator_with_no_right_algorithm_stops_the_start():
    check = with_wrong_padding(keep_right_one=False)
    with pytest.raises(RuntimeError, match="every algorithm of pad is wrong"), running(check=check):
        pass


def test_a_memory_limit_beyond_the_gpu_stops_the_start():
    with (
        pytest.raises(RuntimeError, match="only 8 GiB free"),
        running("emulated", memory_limit="9GiB"),
    ):
        pass
