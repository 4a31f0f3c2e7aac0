"""The `opwire-server` command."""

import argparse
import asyncio
import atexit
import functools
import logging
import os
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from opwire import __version__
from opwire_server import _allocator, _loop
from opwire_server._auth.tokens import new_token
from opwire_server._config.settings import Settings, flag, read_settings
from opwire_server._errors import StartError
from opwire_server._server import Server
from opwire_server._telemetry.logs import log_to_stderr
from opwire_server._telemetry.stderr import Stderr

# The pause between failing health checks and refusing calls, in which clients can move elsewhere.
_NOTICE_SECONDS = 0.5
_LOG_FLUSH_SECONDS = 3.0


def main(
    arguments: Sequence[str] | None = None, create: Callable[[Settings], Server] = Server
) -> NoReturn:
    parser = _parser()
    flags = vars(parser.parse_args(arguments))
    try:
        if flags.pop("command") == "token":
            file = flags.get("tenants") or os.environ.get("OPWIRE_TENANTS")
            print(new_token(flags["name"], Path(file) if file else None, admin=flags["admin"]))
            sys.exit(0)
        settings = read_settings(**flags)
    except ValueError as error:
        parser.exit(2, f"opwire-server: {error}\n")
    stderr = log_to_stderr(settings.log_level)
    _allocator.reuse_freed_memory(arenas=2)
    status = 1
    try:
        status = _loop.run(_serve(create, settings, on_hung=functools.partial(_exit, stderr, 1)))
    except StartError as error:
        stderr.write(f"opwire-server: {error}\n".encode(errors="replace"), important=True)
    except Exception:
        logging.getLogger("opwire.server").critical("the server failed", exc_info=True)
    atexit._run_exitfuncs()
    _exit(stderr, status)


def _exit(stderr: Stderr, status: int) -> NoReturn:
    """Exits at once. A normal exit would wait for threads that are compiling or are stuck."""
    stderr.flush(_LOG_FLUSH_SECONDS)
    os._exit(status)


async def _serve(
    create: Callable[[Settings], Server], settings: Settings, on_hung: Callable[[], object]
) -> int:
    server = create(settings)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, server.stop, _NOTICE_SECONDS)
    await server.serve(on_hung=on_hung, owns_process=True)
    return 1 if server.fault or server.pipeline.launcher.stuck else 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="opwire-server",
        description="Serves tensor operators over gRPC.",
        epilog="Each flag is also a variable: --memory-limit is OPWIRE_MEMORY_LIMIT.",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,  # An abbreviation that works today would break with the next flag.
    )
    parser.add_argument("--version", action="version", version=f"opwire-server {__version__}")
    for name, field in Settings.model_fields.items():
        if field.annotation is bool:
            parser.add_argument(flag(name), action="store_true", help=field.description)
        elif field.default == ():  # A list: the flag may also be given several times.
            parser.add_argument(
                flag(name),
                action="extend",
                type=lambda text: text.split(","),
                metavar="A,B",
                help=field.description,
            )
        else:
            default = "" if field.default is None else f" Default: {field.default}."
            parser.add_argument(flag(name), metavar="VALUE", help=f"{field.description}{default}")
    commands = parser.add_subparsers(dest="command", metavar="[token NAME]")
    parser.set_defaults(command=None)
    token = commands.add_parser("token", help="print a new token, and its entry for --tenants")
    token.add_argument("name", help="the tenant")
    token.add_argument(
        "--admin", action="store_true", help="for a tenant that may see and act on every tenant"
    )
    token.add_argument(
        "--tenants", metavar="FILE", default=argparse.SUPPRESS, help="to look the tenant up in"
    )
    return parser
