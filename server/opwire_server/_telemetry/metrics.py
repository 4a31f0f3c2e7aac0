"""Prometheus metrics. No label takes a client's text, and every label's set is bounded."""

import collections
import functools
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    start_http_server,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from opwire_server._auth.access import Access
from opwire_server._auth.tenants import is_valid_name
from opwire_server._config.values import Address
from opwire_server._errors import cannot_listen
from opwire_server._pipeline.calls import Call
from opwire_server._pipeline.pipeline import Pipeline
from opwire_server._telemetry.logs import dropped_lines

MAX_TENANT_LABELS = 256
_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
# (Call's field, help)
_TOTALS = (
    ("queue_seconds", "Time that calls waited for memory or for the device"),
    ("transfer_seconds", "Time that calls waited for their clients, or copied shared memory"),
    ("device_seconds", "Time that calls held the device"),
    ("received_bytes", "Tensor data received"),
    ("sent_bytes", "Tensor data sent"),
)
# (name, Account's field, help)
_TENANT_GAUGES = (
    ("opwire_stored_bytes", "remote_bytes", "Memory of remote tensors"),
    ("opwire_reserved_bytes", "reserved", "Memory of running calls"),
    ("opwire_buffered_bytes", "buffered", "Host memory of waiting requests and unread replies"),
    ("opwire_shared_bytes", "shared", "Host memory that is shared with local clients"),
    ("opwire_stored_tensors", "handles", "Remote tensors"),
    ("opwire_running_calls", "running", "Calls that hold memory"),
    ("opwire_waiting_calls", "waiting", "Calls that wait for memory"),
)


class Metrics:
    def __init__(self, pipeline: Pipeline, access: Access, ready: Callable[[], bool]) -> None:
        self._pipeline = pipeline
        self._access = access
        self._ready = ready
        self._tenant_labels: set[str] = set()
        self._http: Any = None
        self._registry = registry = CollectorRegistry()
        labels = ["tenant", "operator"]
        self._calls = Counter(
            "opwire_calls", "Finished calls", [*labels, "method", "code"], registry=registry
        )
        self._errors = Counter(
            "opwire_errors", "Failed calls", [*labels, "reason"], registry=registry
        )
        self._latency = Histogram(
            "opwire_call_seconds",
            "Time of whole calls",
            labels,
            buckets=_BUCKETS,
            registry=registry,
        )
        self._totals = {
            field: Counter(f"opwire_{field}", text, labels, registry=registry)
            for field, text in _TOTALS
        }
        ProcessCollector(registry=registry)
        registry.register(self)

    def serve(self, address: Address) -> tuple[Address, threading.Thread]:
        try:
            self._http, thread = start_http_server(
                address.port, address.host.strip("[]"), self._registry
            )
        except OSError as error:
            raise cannot_listen(address, "--metrics-listen", error) from error
        self._http.handle_error = _log_failed_scrape  # The default would print a bare traceback.
        return Address(address.host, self._http.server_port), thread

    def stop(self) -> None:
        if self._http is not None:
            self._http.shutdown()
            self._http.server_close()

    def record(self, calls: Sequence[Call]) -> None:
        """Counts finished calls."""
        if self._http is None:
            return
        for call in calls:
            labels = self._labels(call)
            _series(self._calls, *labels, call.method, call.code).inc()
            if call.code != "OK":
                _series(self._errors, *labels, call.reason or call.code).inc()
            _series(self._latency, *labels).observe(call.seconds)
            self._add_totals(call)

    def record_running_calls(self) -> None:
        """Adds the totals of the calls in flight, so that a long call shows before it ends."""
        if self._http is None:
            return
        for call in self._pipeline.calls:
            if call.operator != "none":  # Otherwise its label is not known yet.
                self._add_totals(call)

    def _add_totals(self, call: Call) -> None:
        labels = self._labels(call)
        for field, counter in self._totals.items():
            total, recorded = getattr(call, field), call.recorded.get(field, 0)
            if total > recorded:
                _series(counter, *labels).inc(total - recorded)
                call.recorded[field] = total

    def _labels(self, call: Call) -> tuple[str, str]:
        tenant = self._label(call.account.tenant.name) if call.account else "(unknown)"
        return tenant, call.operator

    def collect(self) -> Iterator[Metric]:
        """Runs on the HTTP server's thread, so it only reads."""
        pipeline = self._pipeline
        broken_files = sum(files.broken for files in self._access.files)
        for name, text, value in (
            ("opwire_ready", "1 while the server takes calls", self._ready()),
            ("opwire_memory_limit_bytes", "--memory-limit", pipeline.limits.memory_bytes),
            ("opwire_withdrawn_algorithms", "Failed their check", len(pipeline.engine.withdrawn)),
            ("opwire_broken_files", "Tenants or TLS files that did not reload", broken_files),
        ):
            yield GaugeMetricFamily(name, text, value)
        yield CounterMetricFamily(
            "opwire_dropped_log_lines", "Lines that standard error did not take", dropped_lines()
        )
        accounts, labels = list(pipeline.ledger.accounts.values()), self._tenant_labels.copy()
        for name, field, text in _TENANT_GAUGES:
            totals = collections.Counter(dict.fromkeys(labels, 0))
            for account in accounts:
                totals[self._label(account.tenant.name)] += getattr(account, field)
            gauge = GaugeMetricFamily(name, text, labels=["tenant"])
            for tenant, total in totals.items():
                gauge.add_metric([tenant], total)
            yield gauge

    def _label(self, tenant: str) -> str:
        """Limits the number of tenant labels, since with mutual TLS any names can appear."""
        if len(self._tenant_labels) < MAX_TENANT_LABELS and is_valid_name(tenant):
            self._tenant_labels.add(tenant)
        return tenant if tenant in self._tenant_labels else "(other)"


@functools.lru_cache(maxsize=1024)
def _series(metric: Counter | Histogram, *labels: str) -> Any:
    """Caches `metric.labels`, which takes longer than adding to the series."""
    return metric.labels(*labels)


def _log_failed_scrape(*connection: object) -> None:
    logging.getLogger("opwire.server").debug("a request for metrics failed", exc_info=True)
