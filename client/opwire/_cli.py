"""The `opwire` command."""

import argparse
import contextlib
import io
import itertools
import json
import os
import sys
from collections.abc import Sequence

from opwire import _calls as calls
from opwire._admin import commands, top
from opwire._admin.commands import Outcome
from opwire._admin.replicas import Replicas
from opwire._errors import Error, Unavailable
from opwire._options import Options
from opwire._terminal import printable
from opwire._transport.attempts import Attempts
from opwire._transport.connection import Connection
from opwire._transport.endpoint import DEFAULT_ADDRESS, TLS, Endpoint
from opwire._version import __version__

_CHECKS = {
    "status": "print the server's device, limits and operators, and your use of it",
    "health": "say whether the server is ready; needs no token",
}
_ADMINISTRATION = {
    "calls": "list the calls in flight",
    "cancel": "end a call; its caller gets opwire.Cancelled",
    "tenants": "list the tenants: their device time, memory, calls and tokens",
    "free": "free all of a tenant's remote tensors",
    "top": "show the tenants and the calls, live",
}
_SUBJECTS = {
    "cancel": ("CALL_ID", "from `opwire calls`"),
    "free": ("TENANT", "from `opwire tenants`"),
}
_RIGHTS = (
    "The token is OPWIRE_TOKEN. A tenant with `admin = true` in the tenants file sees and touches "
    "every tenant, and any other only its own."
)
_INTERRUPTED = 130  # What a shell reports after Ctrl-C.


def main(arguments: Sequence[str] | None = None) -> int:
    flags = _parse(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A tenant's name may be in any script.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return _run(flags)
    except Error as error:
        return _show(Outcome(None, [], [str(error)]))
    except KeyboardInterrupt:
        return 0 if flags.command == "top" else _INTERRUPTED
    except BrokenPipeError:  # The reader, such as `head`, has closed the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit.
        return 0


def _run(flags: argparse.Namespace) -> int:
    tls = TLS(ca=flags.tls_ca, cert=flags.tls_cert, key=flags.tls_key, server_name=flags.tls_name)
    token = "" if flags.command == "health" else None
    endpoint = Endpoint(flags.address, token, tls if tls != TLS() else flags.tls or None)
    timeout = Options().changed({"timeout": flags.timeout}).timeout
    if flags.command in _CHECKS:
        print(_check(flags.command, endpoint, Attempts(timeout)), flush=True)
        return 0
    # These commands skip the health check: a server that is full or draining needs them most.
    with contextlib.closing(Replicas(endpoint, timeout)) as replicas:
        match flags.command:
            case "calls":
                outcome = commands.calls(replicas)
            case "cancel":
                outcome = commands.cancel(replicas, flags.subject)
            case "tenants":
                outcome = commands.tenants(replicas)
            case "free":
                outcome = commands.free(replicas, flags.subject)
            case _:
                return _top(replicas, flags)
        return _show(outcome, as_json=flags.json)


def _check(command: str, endpoint: Endpoint, attempts: Attempts) -> str:
    with contextlib.closing(Connection(endpoint)) as connection:
        if not connection.is_ready(attempts):
            raise Unavailable(f"the server at {endpoint.target} is not ready")
        return str(calls.info(attempts, connection)) if command == "status" else "ready"


def _top(replicas: Replicas, flags: argparse.Namespace) -> int:
    live = sys.stdout.isatty() and not flags.json and os.environ.get("TERM") != "dumb"
    status = 0
    frames = itertools.islice(top.frames(replicas, flags.interval), flags.count)
    for number, frame in enumerate(frames):
        if live and (number or frame.data is not None):
            top.paint(frame)
            status = int(bool(frame.problems))
        else:
            status = _show(frame, as_json=flags.json)
    return status


def _show(outcome: Outcome, *, as_json: bool = False) -> int:
    """Returns the exit status."""
    if outcome.data is not None:
        print(json.dumps(outcome.data) if as_json else "\n".join(outcome.lines), flush=True)
    for problem in outcome.problems:
        print(f"opwire: {printable(problem)}", file=sys.stderr)
    return int(bool(outcome.problems))


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = _parser()
    flags, rest = parser.parse_known_args(arguments)
    # Older Pythons miss an address that follows a flag, as in `cancel CALL_ID --json ADDRESS`.
    if flags.address is None and rest and not rest[0].startswith("-"):
        flags.address = rest.pop(0)
    if rest:
        parser.error(f"unrecognized arguments: {printable(' '.join(rest))}")
    return flags


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="opwire", description="Asks an opwire server.")
    parser.add_argument("--version", action="version", version=f"opwire {__version__}")
    choices = parser.add_subparsers(dest="command", required=True)
    for name, summary in (_CHECKS | _ADMINISTRATION).items():
        epilog = "Exits 0 only if the server is ready." if name in _CHECKS else _RIGHTS
        command = choices.add_parser(name, help=summary, description=summary, epilog=epilog)
        if name in _SUBJECTS:
            command.add_argument("subject", metavar=_SUBJECTS[name][0], help=_SUBJECTS[name][1])
        command.add_argument(
            "address", nargs="?", help=f"default: OPWIRE_ADDRESS, or {DEFAULT_ADDRESS}"
        )
        if name in _ADMINISTRATION:
            command.add_argument("--json", action="store_true", help="for scripts")
        if name == "top":
            command.add_argument(
                "--interval", type=_interval, default=1.0, help="seconds (default: 1)"
            )
            command.add_argument("--count", type=_count, help="stop after so many looks")
        command.add_argument("--timeout", type=float, default=10, help="seconds (default: 10)")
        command.add_argument("--tls", action="store_true", help="implied by the flags below")
        command.add_argument("--tls-ca", metavar="FILE", help="the authority to trust")
        command.add_argument("--tls-cert", metavar="FILE", help="our certificate, for mutual TLS")
        command.add_argument("--tls-key", metavar="FILE", help="its private key")
        command.add_argument("--tls-name", metavar="NAME", help="the server's certified name")
    return parser


def _interval(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0.1 <= float(text) <= 86400:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds from 0.1 to 86400")


def _count(text: str) -> int:
    with contextlib.suppress(ValueError):
        if 1 <= int(text) <= sys.maxsize:
            return int(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 1 or more")
