"""Runs the stress trials against a real server on loopback, and prints a Markdown table."""

import argparse
import itertools
import sys

from tests.stress.trials import TRIALS
from tests.stress.ways import WAYS


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.stress", description=__doc__)
    parser.add_argument("--short", action="store_true", help="seconds instead of minutes")
    parser.add_argument(
        "--way", action="append", choices=WAYS, help="how calls travel; by default, each in turn"
    )
    parser.add_argument("trials", nargs="*", metavar="trial", help=f"of {', '.join(TRIALS)}")
    flags = parser.parse_args()
    if unknown := set(flags.trials) - TRIALS.keys():
        parser.error(f"{min(unknown)} is no trial; they are {', '.join(TRIALS)}")
    print("| trial | way | load | measured | result |\n|---|---|---|---|---|", flush=True)
    failed = False
    for name, way in itertools.product(flags.trials or TRIALS, flags.way or WAYS):
        report = TRIALS[name](way, flags.short)
        result = f"FAIL: {'; '.join(report.failures)}" if report.failures else "pass"
        cells = f"`{name}`", way, report.load, "; ".join(report.figures), result
        print(f"| {' | '.join(cells)} |", flush=True)
        failed |= bool(report.failures)
    return failed


sys.exit(main())
