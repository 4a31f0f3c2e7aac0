"""Checks deploy/, proxies and stock clients with the real tools. docs/deployment.md has the list.

python -m tests.cluster.check [NAME ...] [--cases FOLDER]
"""

import argparse
import os
import sys
import tempfile
import traceback
from pathlib import Path

from tests.cluster.check_autoscaling import autoscaling
from tests.cluster.check_clients import grpcurl, node, tritonclient
from tests.cluster.check_dashboard import dashboard
from tests.cluster.check_files import alerts, chart, compose
from tests.cluster.check_proxies import proxies, proxy_defaults
from tests.cluster.check_release import release, upgrade

# Each takes an empty folder and the command's flags.
CHECKS = {
    check.__name__: check
    for check in (
        *(chart, release, upgrade, autoscaling, dashboard, alerts, compose),
        *(proxies, proxy_defaults, tritonclient, grpcurl, node),
    )
}


def passes(name, flags):
    print(f"{name} ...", flush=True)
    try:
        with tempfile.TemporaryDirectory(prefix="opwire-check-") as folder:
            CHECKS[name](Path(folder), flags)
    except Exception:
        traceback.print_exc()
        return False
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {' '.join(CHECKS)}")
    parser.add_argument("--cases", type=Path, help="reference cases to run through tritonclient")
    flags = parser.parse_args()
    if unknown := set(flags.names) - CHECKS.keys():
        parser.error(f"{min(unknown)} is no check; they are {', '.join(CHECKS)}")
    os.environ["no_grpc_proxy"] = "localhost,svc,127.0.0.0/8"  # noqa: SIM112 - gRPC's spelling
    names = flags.names or list(CHECKS)
    failed = [name for name in names if not passes(name, flags)]
    print(f"FAILED: {', '.join(failed)}" if failed else f"passed: {', '.join(names)}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
