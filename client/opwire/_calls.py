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
    new_remote = functools.partial(remote, connection, options)
    with Program(wanted) as program:  # On the caller's thread, since an input may be tied to it.
        results = connection.run(attempts, program, options.progress, new_remote)
        return program.wanted_values(results)
