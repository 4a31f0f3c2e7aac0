"""The commands `calls`, `cancel`, `tenants` and `free`."""

import datetime
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from opwire._admin import tables
from opwire._admin.replicas import Answers, Replicas
from opwire._admin.tables import Row
from opwire._errors import NotFound
from opwire._terminal import printable
from opwire._wire import messages
from opwire._wire.sizes import format_size


@dataclass(frozen=True)
class Outcome:
    data: Any  # For --json. None if no replica answered.
    lines: list[str]  # The same data as text for people.
    problems: list[str]  # For standard error. If there are any, the command fails.


def calls(replicas: Replicas) -> Outcome:
    request = messages.ListCallsRequest()
    answers = replicas.ask("ListCalls", request, messages.ListCallsResponse)
    rows = [_row(call, where) for where, reply in answers.replies.items() for call in reply.calls]
    rows.sort(key=lambda row: -row["seconds"])
    return _listing(replicas, answers, rows, tables.calls)


def tenants(replicas: Replicas) -> Outcome:
    request = messages.ListTenantsRequest()
    answers = replicas.ask("ListTenants", request, messages.ListTenantsResponse)
    rows: list[Row] = [
        _row(tenant, where) | {"tokens": list(map(_token, tenant.tokens))}
        for where, reply in answers.replies.items()
        for tenant in reply.tenants
    ]
    rows.sort(key=lambda row: -row["device_seconds"])
    return _listing(replicas, answers, rows, tables.tenants)


def cancel(replicas: Replicas, call_id: str) -> Outcome:
    request = messages.CancelCallRequest(call_id=_sendable(call_id).strip().lower())
    answers = replicas.ask("CancelCall", request, messages.CancelCallResponse)
    if not answers.replies:
        return Outcome(None, [], _problems(replicas, answers))
    # Only one replica has the call, so the others' errors do not matter.
    where, reply = answers.replies.popitem()
    call = reply.call
    lines = [
        f"cancelled call {call.call_id} of {call.tenant}: {call.operator}, "
        f"after {tables.duration(call.seconds)}"
    ]
    if not reply.ended:
        lines.append("it has yet to reach a place where it can stop; `opwire calls` shows it")
    return Outcome(_row(call, where) | {"ended": reply.ended}, list(map(printable, lines)), [])


def free(replicas: Replicas, tenant: str) -> Outcome:
    request = messages.FreeTensorsRequest(tenant=_sendable(tenant))
    answers = replicas.ask("FreeTensors", request, messages.FreeTensorsResponse)
    if not (replies := answers.replies.values()):
        return Outcome(None, [], _problems(replicas, answers))
    for where, error in list(answers.errors.items()):
        if isinstance(error, NotFound):  # The tenant has nothing there.
            del answers.errors[where]
    count = sum(reply.freed_tensors for reply in replies)
    freed = sum(reply.freed_bytes for reply in replies)
    held = sum(reply.held_bytes for reply in replies)
    lines = [f"freed {count:,} remote tensor{'s' * (count != 1)} of {tenant}: {format_size(freed)}"]
    if held:
        lines.append(f"a further {format_size(held)} comes free when the calls that use it end")
    data = {"tenant": tenant, "freed_tensors": count, "freed_bytes": freed, "held_bytes": held}
    return Outcome(data, list(map(printable, lines)), _problems(replicas, answers))


def _listing(
    replicas: Replicas,
    answers: Answers[Any],
    rows: list[Row],
    draw: Callable[[list[Row], bool], list[str]],
) -> Outcome:
    problems = _problems(replicas, answers)
    if not answers.replies:
        return Outcome(None, [], problems)
    if omitted := sum(reply.omitted for reply in answers.replies.values()):
        problems.append(f"the list leaves out {omitted:,} more, which did not fit the reply")
    return Outcome(rows, draw(rows, replicas.several), problems)


def _problems(replicas: Replicas, answers: Answers[Any]) -> list[str]:
    return [
        f"{where}: {error}" if replicas.several else str(error)
        for where, error in answers.errors.items()
    ]


def _row(message: Any, replica: str) -> Row:
    """The proto's names are the keys of --json."""
    fields = message.DESCRIPTOR.fields
    return {field.name: getattr(message, field.name) for field in fields} | {"replica": replica}


def _token(token: messages.TokenInfo) -> Row:
    if not token.HasField("idle_seconds"):
        return {"token": token.token, "last_used": None, "idle_seconds": None}
    moment = datetime.datetime.now(datetime.UTC) - datetime.timedelta(seconds=token.idle_seconds)
    last_used = moment.isoformat(timespec="milliseconds")
    return {"token": token.token, "last_used": last_used, "idle_seconds": token.idle_seconds}


def _sendable(argument: str) -> str:
    """A command line can hold bytes that are not UTF-8, which protobuf refuses."""
    return argument.encode(errors="backslashreplace").decode()
