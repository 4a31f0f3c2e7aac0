"""Runs the stress trials against a real server on loopback, and prints a Markdown table."""

import argparse
import sys

from tests.stress.trials import TRIALS


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.stress", description=__doc__)
    parser.add_argument("--short", action="store_true", help="seconds instead of minutes")
    parser.add_argument("trials", nargs="*", metavar="trial", help=f"of {', '.join(TRIALS)}")
    flags = parser.parse_args()
    if unknown := set(flags.trials) - TRIALS.keys():
        parser.error(f"{min(unknown)} is no trial; they are {', '.join(TRIALS)}")
    print("| trial | load | measured | result |\n|---|---|---|---|", flush=True)
    failed = False
    for name in flags.trials or TRIALS:
        report = TRIALS[name](flags.short)
        result = f"FAIL: {'; '.join(report.failures)}" if report.failures else "pass"
        cells = f"`{name}`", report.load, "; ".join(report.figures), result
        print(f"| {' | '.join(cells)} |", flush=True)
        failed |= bool(report.failures)
    return failed


sys.exit(main())
