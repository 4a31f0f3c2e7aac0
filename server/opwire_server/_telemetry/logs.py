"""The log: one JSON object per line, so that no text in it can pass for another line."""

import datetime
import json
import logging
import os
import sys
import threading
import time
from typing import Any

from opwire_server._pipeline.calls import Call
from opwire_server._telemetry.stderr import Stderr

_calls = logging.getLogger("opwire.calls")
_log = logging.getLogger("opwire.server")


def log_call(call: Call, *, routine: bool) -> None:
    level = logging.DEBUG if routine and call.code == "OK" else logging.INFO
    if not _calls.isEnabledFor(level):
        return
    fields = {
        "call_id": call.id,
        "method": call.method,
        "tenant": call.account.tenant.name if call.account else None,
        "operator": call.operator,
        "code": call.code,
        "ms": _milliseconds(time.monotonic() - call.start),
        "queue_ms": _milliseconds(call.queue_seconds),
        "transfer_ms": _milliseconds(call.transfer_seconds),
        "device_ms": _milliseconds(call.device_seconds),
        "received_bytes": call.received_bytes,
        "sent_bytes": call.sent_bytes,
    }
    if call.reason:
        fields["reason"] = call.reason
    if call.error and not call.error_quotes_data:
        fields["error"] = call.error
    _calls.log(level, "call", extra={"fields": fields})


def log_to_stderr(level: str) -> Stderr:
    # gRPC's core writes text of its own, by default even for each failed TLS handshake.
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    handler = _StderrHandler()
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("opwire").setLevel(level.upper())
    logging.captureWarnings(True)
    sys.unraisablehook = threading.excepthook = _log_uncaught
    return handler.stderr


def dropped_lines() -> int:
    handlers = logging.getLogger().handlers
    return sum(each.stderr.dropped for each in handlers if isinstance(each, _StderrHandler))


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
        moment = datetime.datetime.fromtimestamp(record.created, datetime.UTC)
        line = {
            "time": moment.isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


def _milliseconds(seconds: float) -> float:
    return round(seconds * 1000, 3)
