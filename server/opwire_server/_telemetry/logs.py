"""The log: one JSON object per line, so that no text in it can pass for another line."""

import functools
import json
import logging
import os
import sys
import threading
import time
import warnings
from collections.abc import Sequence
from json.encoder import encode_basestring_ascii as _json
from typing import Any

from opwire_server._pipeline.calls import Call
from opwire_server._telemetry.nodes import describe, slowest, timed_nodes
from opwire_server._telemetry.stderr import Stderr

_calls = logging.getLogger("opwire.calls")
_log = logging.getLogger("opwire.server")
_LEVELS = {logging.DEBUG: "debug", logging.INFO: "info"}
_MAX_LOGGED_NODES = 64  # Log collectors cut or split very long lines.
_direct: Stderr | None = None  # Set by `log_to_stderr`. The lines of calls then bypass `logging`.


def log_calls(calls: Sequence[Call]) -> None:
    """Logs one line for each of these finished calls."""
    calls = [call for call in calls if _calls.isEnabledFor(_level(call))]
    if _direct is None:  # The server is embedded, so use the host program's logging.
        for call in calls:
            fields = json.loads(f"{{{_call_fields(call)}}}")
            _calls.log(_level(call), "call", extra={"fields": fields})
    elif calls:
        # `logging` would take longer for one line than the server takes for a small call.
        start = f'{{"time": "{_timestamp(time.time())}", "level": '
        lines = [
            f'{start}"{_LEVELS[_level(call)]}", "message": "call", {_call_fields(call)}}}\n'
            for call in calls
        ]
        _direct.write("".join(lines).encode(), important=False)


def _level(call: Call) -> int:
    return logging.DEBUG if call.routine and call.code == "OK" else logging.INFO


def _call_fields(call: Call) -> str:
    """The members of a call's JSON object. `_json` quotes all text that is not from a fixed set."""
    tenant = _json(call.account.tenant.name) if call.account else "null"
    token = f'"{call.token}"' if call.token else "null"
    fields = (
        f'"call_id": "{call.id}", "method": "{call.method}", "tenant": {tenant}, '
        f'"peer": {_json(call.peer)}, "token": {token}, '
        f'"operator": {_json(call.operator)}, "code": "{call.code}", '
        f'"ms": {call.seconds * 1e3:.3f}, "queue_ms": {call.queue_seconds * 1e3:.3f}, '
        f'"transfer_ms": {call.transfer_seconds * 1e3:.3f}, '
        f'"device_ms": {call.device_seconds * 1e3:.3f}, '
        f'"received_bytes": {call.received_bytes}, "sent_bytes": {call.sent_bytes}'
    )
    if call.slow and call.plan is not None:
        fields += _node_fields(call)
    if call.code == "OK":
        return fields
    if call.reason:
        fields += f', "reason": "{call.reason}"'
    if call.error and not call.error_quotes_data:
        fields += f', "error": {_json(call.error)}'
    return fields


def _node_fields(call: Call) -> str:
    nodes = timed_nodes(call)
    listed = [
        {
            "name": node.name,
            "operator": node.operator,
            "algorithm": node.algorithm,
            "inputs": describe(node.inputs),
            "outputs": describe(node.outputs),
            "ms": round(node.seconds * 1e3, 3),
            "device_ms": round(node.device_seconds * 1e3, 3),
        }
        for node in slowest(nodes, _MAX_LOGGED_NODES)
    ]
    left_out = f', "nodes_left_out": {len(nodes) - len(listed)}' if len(nodes) > len(listed) else ""
    return f', "nodes": {json.dumps(listed)}{left_out}'


def _timestamp(moment: float) -> str:
    seconds, milliseconds = divmod(int(moment * 1000), 1000)
    return f"{_date_and_time(seconds)}.{milliseconds:03}+00:00"


@functools.lru_cache(maxsize=1)
def _date_and_time(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


def log_to_stderr(level: str) -> Stderr:
    global _direct
    # gRPC's core writes text of its own, by default even for each failed TLS handshake.
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    handler = _StderrHandler()
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("opwire").setLevel(level.upper())
    # OpenTelemetry would warn of each malformed `tracestate` that a client sends.
    logging.getLogger("opentelemetry.trace.span").setLevel(logging.ERROR)
    # So would Pillow of each damaged tag in a client's file.
    warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")
    logging.captureWarnings(True)
    sys.unraisablehook = threading.excepthook = _log_uncaught
    _direct = handler.stderr
    return handler.stderr


def dropped_lines() -> int:
    return _direct.dropped if _direct else 0


def _log_uncaught(failure: Any) -> None:
    details = failure.exc_type, failure.exc_value, failure.exc_traceback
    _log.error("uncaught exception in %s", threading.current_thread().name, exc_info=details)


class _StderrHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(_JsonFormatter())
        self.stderr = Stderr(self._notice)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self.stderr.write(self._line(record), important=record.levelno > logging.INFO)
        except Exception:
            self.handleError(record)

    def _notice(self, dropped: int) -> bytes:
        message = "dropped lines, because the log was not being read"
        facts = {"levelname": "WARNING", "msg": message, "fields": {"dropped_lines": dropped}}
        return self._line(logging.makeLogRecord(facts))

    def _line(self, record: logging.LogRecord) -> bytes:
        return f"{self.format(record)}\n".encode()


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": _timestamp(record.created),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)
