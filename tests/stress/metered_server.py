"""`opwire-server` that logs an error when a call's live tensors outgrow its plan."""

import contextvars
import functools
import logging
import weakref

from opwire_kernels.devices.cpu.device import CpuDevice
from opwire_server._cli import main
from opwire_server._pipeline.execution import Execution
from opwire_server._server import Server
from tests.support.servers import skip_check

_allocating = contextvars.ContextVar("allocating")  # Each thread and greenlet has its own value.


class Meter:
    def __init__(self, plan):
        self._plan = plan
        self._live = {}

    def add(self, block, size):
        self._live[id(block)] = size
        weakref.finalize(block, self._live.pop, id(block))
        if (live := sum(self._live.copy().values())) > (planned := self._plan.peak.nbytes):
            logging.error("%s holds %d bytes; its plan has %d", self._plan.subject, live, planned)


class MeteredCpu(CpuDevice):
    def _allocate(self, spec):
        tensor = super()._allocate(spec)
        if meter := _allocating.get(None):  # The codec pool's threads have none.
            meter.add(tensor.base, spec.nbytes)
        return tensor


def metered(method):
    @functools.wraps(method)
    def with_meter(execution, *arguments):
        _allocating.set(vars(execution).setdefault("meter", Meter(execution.plan)))
        return method(execution, *arguments)

    return with_meter


Execution._allocate = metered(Execution._allocate)
Execution._queue_step = metered(Execution._queue_step)
main(create=lambda settings: Server(settings, MeteredCpu(), skip_check))
