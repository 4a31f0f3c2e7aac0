"""A call's times, for a caller that has asked for them."""

import time

from opwire._wire import messages
from opwire_server._pipeline.calls import Call
from opwire_server._planning.requests import write_type
from opwire_server._telemetry.nodes import TimedNode, slowest, timed_nodes

_MAX_BYTES = 256 << 10  # A report must fit one message together with the largest results.


def report_of(call: Call, max_bytes: int = _MAX_BYTES) -> messages.CallReport:
    """The call so far. If its nodes do not all fit `max_bytes`, the quickest are left out."""
    report = messages.CallReport(
        call_id=call.id,
        seconds=time.monotonic() - call.start,
        queue_seconds=call.queue_seconds,
        transfer_seconds=call.transfer_seconds,
        device_seconds=call.device_seconds,
        input_bytes=call.received_bytes,
        result_bytes=call.sent_bytes,
    )
    nodes = timed_nodes(call)
    while True:
        report.nodes.extend(map(_write_node, nodes))
        if not nodes or (size := report.ByteSize()) <= max_bytes:
            return report
        del report.nodes[:]
        nodes = slowest(nodes, len(nodes) * max_bytes // size)


def _write_node(node: TimedNode) -> messages.NodeReport:
    return messages.NodeReport(
        name=node.name,
        operator=node.operator,
        algorithm=node.algorithm,
        outputs=map(write_type, node.outputs),
        seconds=node.seconds,
        device_seconds=node.device_seconds,
    )
