"""The lists of calls and of tenants, for people."""

from collections.abc import Callable
from typing import Any, TypeAlias

from opwire._terminal import table
from opwire._wire.sizes import format_size

Row: TypeAlias = dict[str, Any]  # As --json prints it.
_Columns: TypeAlias = dict[str, Callable[[Row], object]]  # By heading.

_UNITS = (("d", 86400), ("h", 3600), ("min", 60))


def duration(seconds: float) -> str:
    for unit, length in _UNITS:
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1e3:.0f} ms"


def calls(rows: list[Row], with_replica: bool) -> list[str]:
    columns: _Columns = {
        "CALL": lambda call: call["call_id"],
        "TENANT": lambda call: call["tenant"],
        "OPERATOR": lambda call: call["operator"],
        "STATE": lambda call: call["state"],
        "TIME": lambda call: duration(call["seconds"]),
        "DEVICE": lambda call: duration(call["device_seconds"]),
        "MEMORY": lambda call: format_size(call["memory"]),
        "PEER": lambda call: call["peer"],
    }
    return _draw(columns, rows, with_replica) if rows else ["no calls in flight"]


def tenants(rows: list[Row], with_replica: bool) -> list[str]:
    return _draw(_TENANT | _USE | {"TOKENS, LAST USED": _tokens}, rows, with_replica)


def busy_tenants(rows: list[Row], with_replica: bool) -> list[str]:
    """For `top`, whose rows also have a `device_share`."""
    return _draw(_TENANT | {"NOW": _share} | _USE, rows, with_replica)


_TENANT: _Columns = {"TENANT": lambda row: row["tenant"] + " (admin)" * row["admin"]}
_USE: _Columns = {
    "DEVICE": lambda row: duration(row["device_seconds"]),
    "MEMORY": lambda row: (
        f"{format_size(row['memory_used'])} of {format_size(row['memory_limit'])}"
    ),
    "TENSORS": lambda row: f"{row['stored_tensors']:,}",
    "RUNNING": lambda row: row["running_calls"],
    "WAITING": lambda row: row["waiting_calls"],
    "FINISHED": lambda row: f"{row['finished_calls']:,}",
}


def _share(tenant: Row) -> str:
    return "-" if tenant["device_share"] is None else f"{tenant['device_share']:.0%}"


def _tokens(tenant: Row) -> str:
    def last_use(idle: float | None) -> str:
        return "unused" if idle is None else f"{duration(idle)} ago"

    uses = (f"{token['token']} {last_use(token['idle_seconds'])}" for token in tenant["tokens"])
    return ", ".join(uses) or "-"


def _draw(columns: _Columns, rows: list[Row], with_replica: bool) -> list[str]:
    if with_replica:
        columns = columns | {"REPLICA": lambda row: row["replica"]}
    return table([list(columns), *([cell(row) for cell in columns.values()] for row in rows)], "")
