"""Keeps a process's remote tensors alive, and frees those that it no longer holds."""

from __future__ import annotations

import atexit
import collections
import contextlib
import os
import queue
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Any

from opwire._errors import DeadlineExceeded, Error, NotFound, Unavailable
from opwire._transport.attempts import Attempts
from opwire._transport.channels import Channels
from opwire._wire import messages

_RENEWALS_PER_LEASE = 4
_REQUEST_SECONDS = 5.0
_MAX_BATCH = 10_000  # Handles in one renewal: well inside a message.


class Lease:
    def __init__(
        self,
        granted: messages.AcquireLeaseResponse,
        replica: str | None,
        wake: queue.SimpleQueue[bool],
    ) -> None:
        self.id = granted.lease
        self.seconds = granted.seconds
        self.replica = replica  # None: wherever the client's own address leads.
        self.renewed = self.tried = time.monotonic()
        self.free_handles: collections.deque[str] = collections.deque()
        self.abandoned: collections.deque[str] = collections.deque()
        self._wake = wake

    def free_later(self, handle: str) -> None:
        """Takes no lock and calls no server, since the garbage collector calls it."""
        self.free_handles.append(handle)
        self._wake.put(True)

    def abandon(self, request_id: str) -> None:
        self.abandoned.append(request_id)
        self._wake.put(True)

    @property
    def due(self) -> float:
        """When to renew next: at once if something is to be freed, unless the last try failed."""
        if (self.free_handles or self.abandoned) and self.renewed >= self.tried:
            return 0.0
        return self.tried + self.seconds / _RENEWALS_PER_LEASE


class Leases:
    """One lease per replica, taken at first need and renewed by a thread."""

    def __init__(self, channels: Channels) -> None:
        self._stub = channels.stub
        self._disconnect = channels.reconnect
        self._balanced = channels.endpoint.balanced
        self._process = os.getpid()
        self._leases: dict[str | None, Lease] = {}
        self._home: Lease | None = None  # Where new tensors go, so that they can meet in a call.
        self._acquiring = threading.Lock()
        self._renewing = threading.RLock()  # A user's `__del__` can close or free at any point.
        self._wake: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None

    @property
    def home_replica(self) -> str | None:
        return home.replica if (home := self._home) else None

    def at_hand(self, replica: str | None, *, at_home: bool) -> Lease | None:
        """Returns what `home` or `on` would, or None if that needs a call to a server."""
        return self._home if at_home else self._leases.get(replica)

    def home(self, attempts: Attempts) -> Lease:
        if lease := self._home:
            return lease
        with _locked(self._acquiring, attempts):
            self._home = lease = self._home or self._acquire(attempts, None)
            return lease

    def on(self, replica: str | None, attempts: Attempts) -> Lease:
        if lease := self._leases.get(replica):
            return lease
        with _locked(self._acquiring, attempts):
            return self._leases.get(replica) or self._acquire(attempts, replica)

    def leave(self, replica: str | None) -> None:
        """Stops sending new tensors to this replica, which is in trouble."""
        if self.home_replica == replica:
            self._home = None

    def forget(self, lease: Lease) -> None:
        if self._leases.get(lease.replica) is lease:
            self.leave(lease.replica)
            self._leases.pop(lease.replica, None)

    def flush(self, attempts: Attempts) -> bool:
        """Sends the queued releases now. Returns whether this process holds any lease."""
        with _locked(self._renewing, attempts):
            for lease in list(self._leases.values()):
                while lease.due == 0 and self._renew(lease, attempts.remaining):
                    pass
        return bool(self._leases)

    def close_later(self) -> None:
        """For a client that was dropped: the garbage collector must not wait on a server."""
        self._wake.put(False)

    def close(self) -> None:
        # A forked child leaves its parent's tensors alone. Late in an exit the leases have been
        # ended, and the renewing thread may have died holding its lock.
        if self._process != os.getpid() or sys.is_finalizing():
            return
        self.close_later()
        with self._renewing:
            for lease in list(self._leases.values()):
                self.forget(lease)
                self._release(lease)

    def _acquire(self, attempts: Attempts, replica: str | None) -> Lease:
        request = messages.AcquireLeaseRequest()
        reply = messages.AcquireLeaseResponse
        granted = attempts.ask(self._stub(replica), "AcquireLease", request, reply)
        if self._balanced and granted.address:
            replica = granted.address
        lease = Lease(granted, replica, self._wake)
        held = self._leases.setdefault(replica, lease)
        if held is not lease:  # Keep the older lease. If it has ended, its next use will say so.
            self._release(lease)
        if self._thread is None:
            self._thread = threading.Thread(target=self._keep, name="opwire-leases", daemon=True)
            self._thread.start()
            _holders.add(self)
        self._wake.put(True)
        return held

    def _release(self, lease: Lease) -> None:
        with contextlib.suppress(Error):  # On failure, the lease expires by itself.
            Attempts(_REQUEST_SECONDS).ask(
                self._stub(lease.replica),
                "ReleaseLease",
                messages.ReleaseLeaseRequest(lease=lease.id),
                messages.ReleaseLeaseResponse,
            )

    def _keep(self) -> None:
        while self._sleep():
            with self._renewing:
                for lease in list(self._leases.values()):
                    if lease.due <= time.monotonic():
                        self._renew(lease)
        self.close()

    def _sleep(self) -> bool:
        """Sleeps until a lease is due or something changes. Returns False once closed."""
        due = min((lease.due for lease in list(self._leases.values())), default=None)
        try:
            return self._wake.get(timeout=None if due is None else max(0, due - time.monotonic()))
        except queue.Empty:
            return True

    def _renew(self, lease: Lease, timeout: float | None = None) -> bool:
        attempts = Attempts(
            min(timeout, _REQUEST_SECONDS) if timeout is not None else _REQUEST_SECONDS
        )
        request = messages.RenewLeaseRequest(
            lease=lease.id,
            free_handles=_take(lease.free_handles),
            abandoned_request_ids=_take(lease.abandoned),
        )
        lease.tried = time.monotonic()
        try:
            attempts.ask(
                self._stub(lease.replica), "RenewLease", request, messages.RenewLeaseResponse
            )
        except Error as error:
            lease.free_handles.extend(request.free_handles)
            lease.abandoned.extend(request.abandoned_request_ids)
            overdue = time.monotonic() - lease.renewed > 2 * lease.seconds
            if isinstance(error, NotFound) or (isinstance(error, Unavailable) and overdue):
                self.forget(lease)
                # Otherwise its channel would keep trying to connect.
                self._disconnect(lease.replica)
            return False
        lease.renewed = time.monotonic()
        return True


_holders: weakref.WeakSet[Leases] = weakref.WeakSet()


@atexit.register
def _end_leases() -> None:
    for holder in list(_holders):
        holder.close()


@contextlib.contextmanager
def _locked(lock: Any, attempts: Attempts) -> Iterator[None]:
    """Takes a lock within the call's timeout, since its holder may have a longer one, or none."""
    remaining = attempts.remaining
    if not lock.acquire(timeout=-1 if remaining is None else remaining):
        raise DeadlineExceeded("the server did not answer about a lease within the call's timeout")
    try:
        yield
    finally:
        lock.release()


def _take(pending: collections.deque[str]) -> list[str]:
    return [pending.popleft() for _ in range(min(len(pending), _MAX_BATCH))]
