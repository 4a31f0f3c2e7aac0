"""The blocking calls behind both clients: from Python values to the transport, and back."""

import functools
from collections.abc import Sequence
from typing import Any

from opwire._options import Options
from opwire._program import Program
from opwire._remote import Remote
from opwire._reports import Info, Plan, read_info, read_plan
from opwire._transport.attempts import Attempts
from opwire._transport.connection import Connection


def info(attempts: Attempts, connection: Connection) -> Info:
    return read_info(connection.info(attempts))


def plan(attempts: Attempts, connection: Connection, wanted: Sequence[Any]) -> Plan:
    with Program(wanted) as program:
        return read_plan(connection.plan(attempts, program.message))


def run(
    attempts: Attempts,
    connection: Connection,
    wanted: Sequence[Any],
    options: Options,
    remote: type[Remote],
) -> list[Any]:
    """An array for each wanted value, or a `remote` for each that is kept."""
    # It is made on the caller's thread, since an input may be tied to that.
    return run_program(attempts, connection, Program(wanted), options, remote)


def run_program(
    attempts: Attempts,
    connection: Connection,
    program: Program,
    options: Options,
    remote: type[Remote],
) -> list[Any]:
    new_remote = functools.partial(remote, connection, options)
    with program:
        results = connection.run(attempts, program, options.progress, new_remote)
        return program.wanted_values(results)
