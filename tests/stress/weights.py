"""Two busy tenants must share the device by their weights."""

import numpy as np

from tests.stress.harness import Load, Report, busy_call, serving
from tests.stress.ways import CALL_SECONDS
from tests.support.servers import wait_until
from tests.tenancy.team import connect

IN_FLIGHT = 16
RATIO, TOLERANCE = 3, 0.15
READINGS = 20


def run(way, short, heavy_weight=RATIO):
    calls_between_readings, side = (30, 1024) if short else (60, 1536)
    report = Report(f"weights 3 and 1, each with {IN_FLIGHT} calls in flight")
    with (
        serving(report, way, heavy_weight=heavy_weight, quick=short) as server,
        connect(server, "heavy", timeout=CALL_SECONDS) as heavy,
        connect(server, "ann", timeout=CALL_SECONDS) as light,
    ):
        busy_call(heavy, side)()  # Kernels load at first use.
        with (
            Load(busy_call(heavy, side), IN_FLIGHT) as first,
            Load(busy_call(light, side), IN_FLIGHT) as second,
        ):

            def read_after(calls):
                """A row of device seconds and a row of calls, with a column for each tenant."""
                total = first.finished + second.finished + calls
                wait_until(lambda: first.finished + second.finished >= total, CALL_SECONDS)
                metrics, name = server.metrics(), "opwire_device_seconds_total"
                seconds = [metrics.total(name, tenant=tenant) for tenant in ("heavy", "ann")]
                return [seconds, [first.finished, second.finished]]

            read_after(4 * IN_FLIGHT)  # By then both queues are full.
            readings = np.array([read_after(calls_between_readings) for _ in range(READINGS)])
    ratio = _typical_ratio(readings[:, 0])
    seconds, calls = readings[-1] - readings[0]
    report.figures += [
        f"device time {ratio:.2f} to 1, of {seconds.sum():.1f} s",
        f"calls {calls[0]:.0f} to {calls[1]:.0f}",
    ]
    fair = abs(ratio / RATIO - 1) <= TOLERANCE
    report.require(fair, f"the split is not within {TOLERANCE:.0%} of {RATIO} to 1")
    return report


def _typical_ratio(seconds):
    """The median over all the stretches that are half as long as the run.

    When the machine pauses, the tenant whose turn it is pays, and the other then catches up. So a
    pause skews only the readings near it, while a wrong split skews every stretch.
    """
    half = len(seconds) // 2
    heavy, light = (seconds[half:] - seconds[:-half]).T
    return np.median(heavy / light)
