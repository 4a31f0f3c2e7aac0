"""`opwire top`: a live view of the tenants and the calls."""

import shutil
import sys
import time
from collections.abc import Iterator

from opwire._admin import commands, tables
from opwire._admin.commands import Outcome
from opwire._admin.replicas import Replicas
from opwire._admin.tables import Row
from opwire._errors import Unavailable
from opwire._terminal import printable

_HOME, _ERASE_LINE, _ERASE_BELOW = "\x1b[H", "\x1b[K", "\x1b[J"


def frames(replicas: Replicas, interval: float) -> Iterator[Outcome]:
    """Yields frames for ever, even through a restart, unless no server answers the first time."""
    before: dict[tuple[str, str], float] = {}
    last_look = None
    while True:
        try:
            tenants = commands.tenants(replicas)
            now = time.monotonic()
            calls = tenants if tenants.data is None else commands.calls(replicas)
        except Unavailable as error:  # The DNS lookup failed.
            tenants = calls = Outcome(None, [], [str(error)])
            now = time.monotonic()
        if calls.data is None:
            yield calls
            if last_look is None:
                return
        else:
            _add_shares(tenants.data, before, now - (last_look or now))
            yield _frame(replicas, tenants, calls)
        before = {_key(row): row["device_seconds"] for row in tenants.data or ()}
        last_look = now
        time.sleep(interval)


def paint(frame: Outcome) -> None:
    """Writes over the last frame, and leaves out what does not fit the terminal."""
    width, height = shutil.get_terminal_size()
    lines = [*(f"opwire: {printable(problem)}" for problem in frame.problems), *frame.lines]
    if len(lines) >= height:
        shown = max(0, height - 2)
        lines[shown:] = [f"... and {len(lines) - shown} more lines"]
    # Erase before writing: after a line of the full width, erasing would take its last letter.
    text = "".join(f"{_ERASE_LINE}{line[:width]}\n" for line in lines)
    sys.stdout.write(f"{_HOME}{text}{_ERASE_BELOW}")
    sys.stdout.flush()


def _key(tenant: Row) -> tuple[str, str]:
    return tenant["replica"], tenant["tenant"]


def _add_shares(rows: list[Row], before: dict[tuple[str, str], float], elapsed: float) -> None:
    """Adds each tenant's share of the device since the last frame, and sorts the busiest first."""
    for row in rows:
        earlier = before.get(_key(row))
        # The total drops if the server restarts.
        known = earlier is not None and earlier <= row["device_seconds"]
        row["device_share"] = (row["device_seconds"] - earlier) / elapsed if known else None
    rows.sort(key=lambda row: (-(row["device_share"] or 0), -row["memory_used"]))


def _frame(replicas: Replicas, tenants: Outcome, calls: Outcome) -> Outcome:
    lines = [
        f"{time.strftime('%H:%M:%S')}  calls in flight: {len(calls.data)}",
        *tables.busy_tenants(tenants.data, replicas.several),
        "",
        *([*calls.lines, ""] if calls.data else ()),
    ]
    # A replica that fails one question fails the other too, and need be named only once.
    problems = calls.problems or tenants.problems
    return Outcome({"tenants": tenants.data, "calls": calls.data}, lines, problems)
