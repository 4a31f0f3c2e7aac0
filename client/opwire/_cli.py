"""The `opwire` command."""

import argparse
import sys
from collections.abc import Sequence

from opwire import _calls as calls
from opwire._errors import Error, Unavailable
from opwire._options import Options
from opwire._transport.attempts import Attempts
from opwire._transport.connection import Connection
from opwire._transport.endpoint import DEFAULT_ADDRESS, TLS, Endpoint
from opwire._version import __version__

_COMMANDS = {
    "status": "print the server's device, limits and operators, and your use of it",
    "health": "say whether the server is ready; needs no token",
}


def main(arguments: Sequence[str] | None = None) -> int:
    flags = _parser().parse_args(arguments)
    try:
        print(_report(flags))
    except Error as error:
        print(f"opwire: {error}", file=sys.stderr)
        return 1
    return 0


def _report(flags: argparse.Namespace) -> str:
    tls = TLS(ca=flags.tls_ca, cert=flags.tls_cert, key=flags.tls_key, server_name=flags.tls_name)
    token = None if flags.command == "status" else ""
    endpoint = Endpoint(flags.address, token, tls if tls != TLS() else flags.tls or None)
    connection = Connection(endpoint)
    attempts = Attempts(Options().changed({"timeout": flags.timeout}).timeout)
    try:
        if not connection.is_ready(attempts):
            raise Unavailable(f"the server at {connection.endpoint.target} is not ready")
        return str(calls.info(attempts, connection)) if flags.command == "status" else "ready"
    finally:
        connection.close()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="opwire", description="Asks an opwire server. Exits 0 only if it is ready."
    )
    parser.add_argument("--version", action="version", version=f"opwire {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        command.add_argument(
            "address", nargs="?", help=f"default: OPWIRE_ADDRESS, or {DEFAULT_ADDRESS}"
        )
        command.add_argument("--timeout", type=float, default=10, help="seconds (default: 10)")
        command.add_argument("--tls", action="store_true", help="implied by the flags below")
        command.add_argument("--tls-ca", metavar="FILE", help="the authority to trust")
        command.add_argument("--tls-cert", metavar="FILE", help="our certificate, for mutual TLS")
        command.add_argument("--tls-key", metavar="FILE", help="its private key")
        command.add_argument("--tls-name", metavar="NAME", help="the server's certified name")
    return parser
