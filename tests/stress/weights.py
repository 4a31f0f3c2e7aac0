"""Two busy tenants must share the device by their weights."""

import numpy as np

from tests.stress.harness import CALL_SECONDS, Load, Report, busy_call, serving
from tests.support.servers import wait_until
from tests.tenancy.team import connect

IN_FLIGHT = 16
RATIO, TOLERANCE = 3, 0.15


def run(short):
    # The short form may measure for longer, which evens out a busy machine's pauses.
    windows, side = (range(120, 1000, 60), 1024) if short else ([1000], 1536)
    report = Report(f"weights 3 and 1, each with {IN_FLIGHT} calls in flight")
    with (
        serving(report, quick=short) as server,
        connect(server, "heavy", timeout=CALL_SECONDS) as heavy,
        connect(server, "ann", timeout=CALL_SECONDS) as light,
    ):
        busy_call(heavy, side)()  # Kernels load at first use.
        with (
            Load(busy_call(heavy, side), IN_FLIGHT) as first,
            Load(busy_call(light, side), IN_FLIGHT) as second,
        ):

            def measure_after(calls):
                """A row of device seconds and a row of calls, with a column for each tenant."""
                wait_until(lambda: first.finished + second.finished >= calls, CALL_SECONDS)
                metrics, name = server.metrics(), "opwire_device_seconds_total"
                seconds = [metrics.total(name, tenant=tenant) for tenant in ("heavy", "ann")]
                return np.array([seconds, [first.finished, second.finished]])

            start = measure_after(4 * IN_FLIGHT)
            for window in windows:
                seconds, calls = measure_after(start[1].sum() + window) - start
                if fair := abs(seconds[0] / seconds[1] / RATIO - 1) <= TOLERANCE:
                    break
    report.figures += [
        f"device time {seconds[0] / seconds[1]:.2f} to 1, of {seconds.sum():.1f} s",
        f"calls {calls[0]:.0f} to {calls[1]:.0f}",
    ]
    report.require(fair, f"the split is not within {TOLERANCE:.0%} of {RATIO} to 1")
    return report
