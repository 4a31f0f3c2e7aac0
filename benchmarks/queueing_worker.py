"""`python -m benchmarks.queueing_worker CHECKOUT` times that code, driven by lines of JSON."""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

_CALLS = {
    "pad": {"pad_width": ((0, 0), (0, 0), (3, 3), (3, 3)), "mode": "reflect"},
    "resize": {"size": 48},
}
_CALLS_IN_A_ROW = 100  # The clock is coarse, and reading it is dear.


def _seconds_of_a_call(engine: Any, operator: str, seconds: float) -> float:
    from opwire_kernels.algorithms import Options
    from tests.mock_cuda.card import GPU
    from tests.mock_cuda.entry_points import doing_nothing

    x = np.ones((1, 3, 32, 32), np.float32)
    plan = engine.plan_arrays(operator, {"x": x, **_CALLS[operator]}, Options())
    inputs = [engine.device.from_host(x)]
    engine.run(plan, inputs)
    with doing_nothing(["cuLaunchKernel", "cudaStreamSynchronize"], GPU):
        calls, start = 0, time.thread_time()
        while not calls or time.thread_time() < start + seconds:
            for _ in range(_CALLS_IN_A_ROW):
                engine.run(plan, inputs)
            calls += _CALLS_IN_A_ROW
        return (time.thread_time() - start) / calls


def main(checkout: Path) -> None:
    from tests.mock_cuda.card import GPU
    from tests.mock_cuda.installation import installed

    # The mock keeps the modules of today's kernels that it imported. The rest gets the checkout's.
    for name in [name for name in sys.modules if name.startswith("opwire_kernels")]:
        del sys.modules[name]
    sys.path.insert(0, str(checkout / "kernels"))
    from opwire_kernels import engine
    from opwire_kernels.devices.selection import open_device

    assert Path(engine.__file__).is_relative_to(checkout)
    with installed() as card:
        card.computes = False
        on_the_mock = engine.Engine(open_device(f"cuda:{GPU}"))
        for line in sys.stdin:
            print(json.dumps(_seconds_of_a_call(on_the_mock, **json.loads(line))), flush=True)
        os._exit(0)  # The released code calls CUDA when it is collected, after the mock is gone.


main(Path(sys.argv[1]))
