"""The first attempt at a call that fits a held stream, made on the caller's own thread.

Most calls need no second attempt. After a failure the ordinary path takes over, and finds this
attempt's outcome in `Attempts.held`, so the rules for retries are written only there.
"""

import asyncio
import functools
import threading
from collections.abc import Callable
from typing import Any, TypeAlias

from opwire._errors import Unavailable
from opwire._transport import exchange
from opwire._transport.attempts import Attempts
from opwire._transport.held_stream import HeldCall
from opwire._transport.lanes import Lane
from opwire._transport.leases import Lease
from opwire._transport.request import Request
from opwire._transport.shared_memory import SharedCall
from opwire._transport.threads import resolve_soon
from opwire._wire import messages
from opwire._wire.status import Reason

NewRemote: TypeAlias = Callable[[Lease, messages.Output], object]


def conclude(
    attempts: Attempts,
    request: Request,
    outcome: exchange.Outcome,
    lease: Lease | None,
    new_remote: NewRemote,
) -> list[Any]:
    """Each result is an array, or what `new_remote` makes if the server keeps it."""
    response, arrays = outcome
    attempts.note_success(response, request.input_bytes, arrays)
    if lease is None:
        return arrays
    outputs, fetched = response.outputs, iter(arrays)
    return [new_remote(lease, output) if output.handle else next(fetched) for output in outputs]


class QuickCall:
    """`run` and `run_async` return the results, or None if the ordinary path must take over."""

    def __init__(
        self,
        attempts: Attempts,
        request: Request,
        lane: Lane,
        lease: Lease | None,
        address: str,
        shared: SharedCall | None,
    ) -> None:
        """With `shared`, the tensors go through its region."""
        self._shared = request.begun = shared
        self._codec = shared or exchange
        self._attempts = attempts
        self._request = request
        self._lane = lane
        self._lease = lease
        self._address = address
        self._request_id = "" if lease is None else request.keep_under(lease)

    def run(self, new_remote: NewRemote) -> list[Any] | None:
        answered = threading.Lock()
        answered.acquire()
        call = self._attempts.new_held_call(self._codec.pack(self._request), answered.release)
        try:
            if not self._lane.submit(call):
                return None
            self._attempts.wait_for_reply(call, answered, self._address)
            return self._results(call, new_remote)
        except BaseException as failure:
            self._fail(call, failure)
            raise

    async def run_async(self, new_remote: NewRemote) -> list[Any] | None:
        loop = asyncio.get_running_loop()
        answered = loop.create_future()
        wake = functools.partial(resolve_soon(loop), answered)
        call = self._attempts.new_held_call(self._codec.pack(self._request), wake)
        remaining = self._attempts.remaining
        timer = None if remaining is None else loop.call_later(remaining, wake)
        try:
            if not self._lane.submit(call):
                return None
            await answered
            if not call.done:
                raise self._attempts.expire(call, self._address)
            return self._results(call, new_remote)
        except BaseException as failure:
            self._fail(call, failure)
            raise
        finally:
            if timer is not None:
                timer.cancel()

    def _results(self, call: HeldCall, new_remote: NewRemote) -> list[Any] | None:
        if call.reply is not None:
            try:
                outcome = self._codec.read_reply(call.reply)
                return conclude(self._attempts, self._request, outcome, self._lease, new_remote)
            except Unavailable as erased:  # The results were gone from their region.
                self._fail(call, erased)
                self._request.begun = None
                return None
        reason = call.error.reason if call.error else ""
        if not reason:
            self._give_up(call)
        # Do not pass on UNKNOWN_LEASE: the ordinary path may have a newer lease by now.
        if reason != Reason.UNKNOWN_LEASE.name:
            self._attempts.held = call
        return None

    def _fail(self, call: HeldCall, failure: BaseException) -> None:
        self._give_up(call)
        if self._shared is not None:
            self._shared.fail(failure)

    def _give_up(self, call: HeldCall) -> None:
        call.cancel()
        if self._lease is not None:  # The server may have kept results that never came.
            self._lease.abandon(self._request_id)
