"""The ways in which a call can travel, and a caller for each that sends what it is given, once."""

import contextlib
from unittest import mock

import grpc

from opwire._transport import shared_memory
from opwire._wire import messages
from opwire._wire.framing import REGION_ALIGNMENT
from tests.held.streams import RawStream
from tests.local.regions import RawRegion
from tests.tenancy.wire import MIB, Wire, outcome

CALL_SECONDS = 300  # A call that takes longer counts as hung.


def sharing_all_sizes():
    """Has clients on a `unix:` address put even small calls in a region."""
    return mock.patch.object(shared_memory, "_LEAST_BYTES", 1)


class ByExecute(contextlib.AbstractContextManager):
    def __init__(self, server, tenant):
        self.wire = Wire(server, tenant)

    def place(self, request):
        """The request as this way sends it."""
        return request

    def send(self, serialized):
        """Returns the outcome, and the response if that is OK."""
        call = self.wire.future("Execute", serialized, CALL_SECONDS)
        word = outcome(call)
        return word, messages.ExecuteResponse.FromString(call.result()) if word == "OK" else None

    def result(self, response, size):
        """The bytes of the only result."""
        return response.data[0]

    def __exit__(self, *exception):
        self.wire.close()


class ByHeldStream(ByExecute):
    _stream = None

    def send(self, serialized):
        stream, self._stream = self._stream, None
        try:
            stream = stream or RawStream(self.wire, CALL_SECONDS)
            reply = stream.reply(*stream.send(serialized))
        except grpc.RpcError as failure:
            return outcome(failure), None
        except StopIteration:
            return "no reply", None
        if stream.closing:
            stream.rpc.finish()
        else:
            self._stream = stream
        return reply.failure.reason or "OK", reply.response


class ByRegion(ByExecute):
    def __init__(self, server, tenant):
        super().__init__(server, tenant)
        self._region = RawRegion(self.wire, server.ready["local_socket"], 4 * MIB)

    def place(self, request):
        placed, offset = messages.ExecuteRequest(), 0
        placed.CopyFrom(request)
        placed.ClearField("data")
        for data in request.data:
            self._region.bytes[offset : offset + len(data)] = memoryview(data)
            placed.placement.input_offsets.append(offset)
            offset += -(-len(data) // REGION_ALIGNMENT) * REGION_ALIGNMENT
        placed.placement.region, placed.placement.result_offset = self._region.name, offset
        return placed

    def result(self, response, size):
        place = self._region.bytes[response.result_offsets[0] :][:size]
        data, place[:] = place.tobytes(), 0xFF  # Or the next call could pass without writing.
        return data

    def __exit__(self, *exception):
        self._region.__exit__()
        super().__exit__()


WAYS = {"execute": ByExecute, "held": ByHeldStream, "shared": ByRegion}
