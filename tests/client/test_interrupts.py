"""Ctrl-C, and any other exception that a signal handler raises in the main thread."""

import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.client.scripts import run_script
from tests.support.servers import child_environment, running, wait_until

# Python runs signal handlers as a function starts, and as a built-in one returns. This raises at
# each such point of a call in turn, and keeps the tracebacks, as a notebook does.
AT_EVERY_POINT = """
import faulthandler, itertools, sys, threading, numpy as np, opwire
gpu, large = opwire.Client(), np.ones((1, 4 << 20), np.uint8)
stored = gpu.put([1])

def connect_and_close():
    with opwire.Client() as other:
        other.put([1])

action = {
    "small": lambda: gpu.pad([1], [(1, 0)]),
    "streamed": lambda: gpu.indexing_one_hot(large, [0], 1),
    "put": lambda: gpu.put([1]),
    "free": lambda: gpu.put([1]).free(),
    "info": gpu.info,
    "close": connect_and_close,
}[sys.argv[1]]

def interrupt(frame, event, argument):
    if event in ("call", "c_return") and next(points) == chosen:
        fired.append(frame.f_code)
        raise KeyboardInterrupt

def still_works():
    with gpu.put([2]) as other:
        results.append(gpu.pad(stored, [(1, 0)]).tolist() + other.numpy().tolist())

action()
caught, fired = [], []
for chosen in itertools.count():
    faulthandler.dump_traceback_later(60, exit=True)
    points, results = itertools.count(), []
    try:
        sys.setprofile(interrupt)
        action()
        sys.setprofile(None)
    except KeyboardInterrupt as error:
        caught.append(error)
    if len(fired) == chosen:
        break
    if fired[-1].co_filename.endswith(("threading.py", "_channel.py")) or chosen % 16 == 0:
        thread = threading.Thread(target=still_works)
        thread.start()
        thread.join()
        still_works()
        assert results == [[0, 1, 2]] * 2
assert len(caught) > 10
gpu.close()
"""


@pytest.mark.slow
@pytest.mark.parametrize("action", ["small", "streamed", "put", "free", "info", "close"])
def test_a_client_works_after_an_interrupt_at_any_point(cpu_server, action):
    run_script(AT_EVERY_POINT, action, OPWIRE_ADDRESS=cpu_server.address)


WAITING = """
import sys, numpy as np, opwire
with opwire.Client() as gpu:
    graph = gpu.graph()
    kept = opwire.keep(graph.pad(np.ones(int(sys.argv[1]), np.float32), [(0, 0)]))
    try:
        graph.run(kept)
    except KeyboardInterrupt:
        input()
        print(gpu.pad([1], [(1, 0)]), gpu.info().stored_tensors)
"""


@pytest.mark.parametrize("size", [4, 1 << 20], ids=["unary", "streamed"])
def test_ctrl_c_stops_the_work_on_the_server(monkeypatch, size):
    started, stopped = threading.Event(), threading.Event()

    def run_until_stopped(plan, inputs, checkpoint, *others):
        started.set()
        try:
            for _ in range(6000):
                time.sleep(0.01)
                checkpoint()
        except Exception:
            stopped.set()
            raise

    with running() as server:
        monkeypatch.setattr(server.pipeline.engine, "queue", run_until_stopped)
        with subprocess.Popen(
            [sys.executable, "-c", WAITING, str(size)],
            env=child_environment(OPWIRE_ADDRESS=server.address),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as script:
            assert started.wait(60)
            script.send_signal(signal.SIGINT)
            assert stopped.wait(60)
            monkeypatch.undo()
            assert script.communicate("\n", timeout=60)[0] == "[0 1] 0\n"
        assert script.returncode == 0


def test_an_interrupt_spares_the_calls_of_other_threads(cpu_server, client, monkeypatch):
    def interrupt_the_second_call():
        wait_until(lambda: cpu_server.pipeline.ledger.reserved > reserved)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    engine, queued, may_finish = cpu_server.pipeline.engine, [], threading.Event()
    queue = engine.queue
    monkeypatch.setattr(
        engine, "queue", lambda *call: (queued.append(1), may_finish.wait(), queue(*call))[2]
    )
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    with ThreadPoolExecutor() as pool:
        try:
            other = pool.submit(client.pad, [1], [(1, 0)])
            wait_until(lambda: queued)
            reserved = cpu_server.pipeline.ledger.reserved
            pool.submit(interrupt_the_second_call)
            with pytest.raises(KeyboardInterrupt):
                client.pad([2], [(1, 0)])
            wait_until(lambda: client.info().running_calls)
        finally:
            may_finish.set()
            signal.signal(signal.SIGUSR1, before)
        assert other.result().tolist() == [0, 1]
