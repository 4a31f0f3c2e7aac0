"""The blocking calls behind both clients: from Python values to the transport, and back."""

import functools
import time
from collections.abc import Sequence
from typing import Any, Self

from opwire._errors import Error
from opwire._options import Options
from opwire._program import Program
from opwire._remote import Remote
from opwire._reports import Info, Plan, read_info, read_plan, read_report
from opwire._transport.attempts import Attempts
from opwire._transport.connection import Connection
from opwire._wire import messages


class ReportedAttempts(Attempts):
    """The attempts of a call that runs a program. Leaving its `with` block calls `report`."""

    def __init__(self, options: Options, *, often_cancelled: bool = False) -> None:
        self._callback = callback = options.report
        super().__init__(
            options.timeout, often_cancelled=often_cancelled, wants_report=callback is not None
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, failure: BaseException | None, traceback: object) -> None:
        if self._callback is None:
            return
        now, server = time.monotonic(), self._server_report or messages.CallReport()
        if isinstance(failure, Error) and failure.call_id:
            server = messages.CallReport.FromString(failure._report)
            server.call_id = failure.call_id
        self._callback(read_report(server, now - self._start, now - self._attempt_start))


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
    # Make the Program on the caller's thread, since converting an input may work only there.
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
