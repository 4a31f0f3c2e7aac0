"""Routes and retries calls. A client shares one with its graphs and its remote tensors.

Any thread may call its public methods: they move the work off the main thread by themselves.
"""

import functools
import os
import sys
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple, Self, TypeVar

from google.protobuf.message import Message

from opwire._errors import Error, NotFound, Unavailable, Unsent
from opwire._transport import exchange, shared_memory
from opwire._transport.attempts import Attempts
from opwire._transport.channels import Channels, Stub
from opwire._transport.endpoint import Endpoint
from opwire._transport.lanes import SMALL_BYTES
from opwire._transport.leases import Lease, Leases
from opwire._transport.quick_calls import NewRemote, QuickCall, conclude
from opwire._transport.regions import Regions
from opwire._transport.request import Progress, Request
from opwire._transport.threads import in_background, off_main_thread
from opwire._wire import framing, messages
from opwire._wire.status import Reason

_Reply = TypeVar("_Reply", bound=Message)

_HEALTH_CHECK = "/grpc.health.v1.Health/Check"
# Limits that may be full only of tensors whose release is still queued.
_STORAGE_LIMITS = (Reason.MEMORY_LIMIT.name, Reason.COUNT_LIMIT.name)


class _Link(NamedTuple):
    channels: Channels
    leases: Leases
    regions: Regions | None  # Only for a `unix:` address.

    def close(self) -> None:
        if self.regions:
            self.regions.close()
        self.leases.close()
        self.channels.close()

    def close_later(self) -> None:
        """For a client that was dropped: the garbage collector must not wait on a server."""
        if self.regions:
            self.regions.close()
        self.leases.close_later()
        self.channels.close_lanes(abort=False)


class Connection:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.closed = False
        self._links: dict[int, _Link] = {}  # By process id: a forked child connects anew.
        # Whether a server ever answered, which shows that the name and TLS are right.
        self._reached = False

    def __reduce__(self) -> tuple[type[Self], tuple[Endpoint]]:
        return type(self), (self.endpoint,)

    def close(self) -> None:
        self.closed = True
        # Late in an exit the leases have been ended, and a thread may have died holding a lock.
        if not sys.is_finalizing() and (link := self._links.get(os.getpid())):
            # The garbage collector can run a user's `__del__` on a thread that closing waits for.
            (in_background if link.channels.is_stream_thread() else off_main_thread)(link.close)

    def flush_releases(self, attempts: Attempts) -> None:
        off_main_thread(lambda: self._link().leases.flush(attempts))

    def is_ready(self, attempts: Attempts) -> bool:
        def check() -> bytes:
            return attempts.unary(self._link().channels.stub(None), _HEALTH_CHECK, b"")

        health = messages.HealthCheckResponse
        return health.FromString(off_main_thread(check, attempts.cancel)).status == health.SERVING

    def info(self, attempts: Attempts) -> messages.GetInfoResponse:
        self.flush_releases(attempts)
        question = messages.GetInfoRequest()
        ask = functools.partial(self._ask, attempts, "GetInfo", question, messages.GetInfoResponse)
        return off_main_thread(ask, attempts.cancel)

    def plan(self, attempts: Attempts, call: messages.ExecuteRequest) -> messages.PlanResponse:
        question = messages.PlanRequest(program=call.program, stored_inputs=list(call.handles))
        ask = functools.partial(self._ask, attempts, "Plan", question, messages.PlanResponse)
        return off_main_thread(ask, attempts.cancel)

    def run(
        self,
        attempts: Attempts,
        request: Request,
        progress: Progress | None,
        new_remote: NewRemote,
    ) -> list[Any]:
        """Each result is an array, or what `new_remote` makes if the server keeps it."""

        def results() -> list[Any]:
            lease, outcome = self._execute(attempts, request, progress)
            return conclude(attempts, request, outcome, lease, new_remote)

        quick = None if progress else self._quick_call(attempts, request, framing.MAX_INLINE_BYTES)
        if quick and (at_once := quick.run(new_remote)) is not None:
            self._reached = True
            return at_once
        try:
            return off_main_thread(results, attempts.cancel)
        except exchange.CallbackError as carrier:
            raised = carrier.raised
        raise raised.pop()

    async def run_quickly(
        self, attempts: Attempts, request: Request, new_remote: NewRemote
    ) -> list[Any] | None:
        """`run` for a small call, with no thread. If it returns None, `run` must follow."""
        quick = self._quick_call(attempts, request, SMALL_BYTES)
        results = await quick.run_async(new_remote) if quick else None
        self._reached |= results is not None
        return results

    def _quick_call(self, attempts: Attempts, request: Request, limit: int) -> QuickCall | None:
        """A QuickCall, if the call moves at most `limit` bytes and needs no new lease or region."""
        returned = request.result_size.nbytes
        if returned is None or (nbytes := max(request.input_bytes, returned)) > limit:
            return None
        if not attempts.once("quick call"):
            return None
        link, lease = self._link(), None
        replica = _holder(request.leases) if self.endpoint.balanced else None
        if request.keeps:
            if (lease := link.leases.at_hand(replica, at_home=not request.leases)) is None:
                return None
            replica = lease.replica
        shared = None
        if link.regions and (needed := shared_memory.room_for(request)):
            if region := link.regions.take_idle(needed):
                shared, nbytes = shared_memory.SharedCall(link.regions, region, attempts, None), 0
            elif link.regions.are_offered:
                return None  # The ordinary path opens one.
        lane = link.channels.lanes(replica).choose(nbytes)
        return QuickCall(attempts, request, lane, lease, replica or self.endpoint.target, shared)

    def _link(self) -> _Link:
        if self.closed:
            raise Error("the client is closed")
        process = os.getpid()
        if process not in self._links:
            channels = Channels(self.endpoint)
            regions = Regions(path) if (path := self.endpoint.socket_path) else None
            link = _Link(channels, Leases(channels), regions)
            weakref.finalize(self, link.close_later)
            self._links.setdefault(process, link)
        return self._links[process]

    def _ask(
        self, attempts: Attempts, method: str, request: Message, reply: type[_Reply]
    ) -> _Reply:
        """Asks the replica that holds this client's tensors, if there is one."""
        while True:
            channels, leases, _ = self._link()
            replica = leases.home_replica
            try:
                answer = attempts.ask(channels.stub(replica), method, request, reply)
                self._reached = True
                return answer
            except Error as error:
                if not self._recover(attempts, error, replica):
                    raise

    def _execute(
        self, attempts: Attempts, request: Request, progress: Progress | None
    ) -> tuple[Lease | None, exchange.Outcome]:
        holder = _holder(request.leases) if self.endpoint.balanced else None
        while True:
            channels, leases, _ = self._link()
            replica, lease = holder, None
            try:
                if request.keeps:
                    lease = leases.on(holder, attempts) if request.leases else leases.home(attempts)
                    replica = lease.replica
                outcome = self._attempt(attempts, channels.stub(replica), request, lease, progress)
                self._reached = True
                return lease, outcome
            except Error as error:
                if self.endpoint.balanced:
                    _explain_routing(error, replica)
                if request.leases and error.reason == Reason.NOT_READY.name:
                    leases.leave(replica)
                    # The replica is stopping and its tensors go with it, so a retry cannot help.
                    raise
                if lease and error.reason == Reason.UNKNOWN_LEASE.name:
                    leases.forget(lease)
                    if attempts.once(f"new lease on {replica}"):
                        continue
                full = error.reason in _STORAGE_LIMITS
                if full and attempts.once("flush") and leases.flush(attempts):
                    continue
                if not self._recover(attempts, error, replica, stateless=not request.leases):
                    raise

    def _recover(
        self, attempts: Attempts, error: Error, replica: str | None, *, stateless: bool = True
    ) -> bool:
        """Gets ready for another attempt, or returns False."""
        attempts.check_cancelled()
        self._reached |= bool(error.reason)
        if isinstance(error, Unavailable):
            channels, leases, _ = self._link()
            leases.leave(replica)
            if not error.reason:
                channels.reconnect(replica)
        # Waiting cannot fix a name or TLS that never worked, nor bring a remote tensor back.
        may_return = error._unsent is not None and (
            self._reached or error._unsent is not Unsent.NO_CONNECTION
        )
        outlast_restart = may_return and stateless and replica is None
        if attempts.pause_for_retry(error, outlast_restart=outlast_restart):
            return True
        attempts.explain(error)
        return False

    def _attempt(
        self,
        attempts: Attempts,
        stub: Stub,
        request: Request,
        lease: Lease | None,
        progress: Progress | None,
    ) -> exchange.Outcome:
        if lease is None:
            return self._exchange(attempts, stub, request, progress)
        request_id = request.keep_under(lease)
        try:
            return self._exchange(attempts, stub, request, progress)
        except BaseException as failure:
            # Unless the server itself failed the call, it may have kept results that never came.
            if not (isinstance(failure, Error) and failure.reason):
                lease.abandon(request_id)
            raise

    def _exchange(
        self, attempts: Attempts, stub: Stub, request: Request, progress: Progress | None
    ) -> exchange.Outcome:
        regions = self._link().regions
        outcome = regions and shared_memory.run(regions, attempts, stub, request, progress)
        return outcome or exchange.run(attempts, stub, request, progress)


def _holder(leases: Sequence[Lease]) -> str | None:
    """The replica that holds all of these leases."""
    replicas = {lease.replica for lease in leases if lease.replica}
    if len(replicas) > 1:
        raise NotFound(
            f"the call's remote tensors are on different replicas ({', '.join(sorted(replicas))}), "
            "and it can run on only one. Put them all again, through one client"
        )
    return replicas.pop() if replicas else None


def _explain_routing(error: Error, replica: str | None) -> None:
    if replica is None and isinstance(error, NotFound):
        advice = "To find its tensors among several replicas, a client needs --advertise on each"
    elif replica is not None and isinstance(error, Unavailable):
        advice = f"{replica} is the --advertise address of the replica for this call's tensors"
    else:
        return
    error.args = (f"{error}. {advice}",)
