"""Remote tensors, and the leases that hold them. Only the event loop uses it.

A tenant may have so many that freeing them takes tenths of a second. So handles leave their lease
at once, and a task frees their tensors in stints. Callers may wait for it, but cannot stop it.
"""

import asyncio
import collections
import hashlib
import hmac
import itertools
import logging
import secrets
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opwire._wire.status import Reason
from opwire_kernels.tensors import TensorSpec
from opwire_server._errors import CallError
from opwire_server._scheduling.ledger import Account, Ledger
from opwire_server._stints import Stints

_REMEMBERED_ABANDONED_REQUESTS = 256
_log = logging.getLogger("opwire.server")


@dataclass(eq=False)
class RemoteTensor:
    """It counts against its tenant for as long as a handle or a call holds it."""

    tensor: Any
    spec: TensorSpec
    account: Account
    holders: int = 0


@dataclass(eq=False)
class Lease:
    account: Account
    expires: float  # By the event loop's clock.
    id: str = field(default_factory=lambda: secrets.token_hex(16))
    # Maps each handle to the hash of the request id that made it.
    requests: dict[str, int] = field(default_factory=dict)
    abandoned: collections.deque[int] = field(
        default_factory=lambda: collections.deque(maxlen=_REMEMBERED_ABANDONED_REQUESTS)
    )


class Freed(NamedTuple):
    handles: int
    nbytes: int  # Not counting tensors that calls still use.


class Store:
    def __init__(self, ledger: Ledger, lease_seconds: float, on_freed: Callable[[], None]) -> None:
        self.lease_seconds = lease_seconds
        self._ledger = ledger
        self._on_freed = on_freed
        self._leases: dict[str, Lease] = {}
        self._handles: dict[str, RemoteTensor] = {}
        self._secret = secrets.token_bytes(32)
        self._freeing: set[asyncio.Task[Freed]] = set()

    def open_lease(self, account: Account) -> Lease:
        if account.leases >= (limit := self._ledger.limits.leases_per_tenant):
            raise CallError(
                Reason.COUNT_LIMIT,
                f"the tenant has {limit} leases, which is the limit; close clients, or share one",
            )
        lease = Lease(account, self._expiry())
        self._leases[lease.id] = lease
        account.leases += 1
        return lease

    def renew(self, account: Account, lease_id: str) -> Lease:
        lease = self._leases.get(lease_id)
        if lease is None or lease.account is not account:
            raise _no_lease()
        lease.expires = self._expiry()
        return lease

    def renew_all(self, tenants: set[str]) -> None:
        for lease in self._leases.values():
            if lease.account.tenant.name in tenants:
                lease.expires = self._expiry()

    def end_lease(self, lease: Lease) -> Awaitable[Freed]:
        del self._leases[lease.id]
        lease.account.leases -= 1
        return self._start_freeing(lease.account, [_take_handles(lease)])

    def end_leases(self, should_end: Callable[[Lease], bool]) -> None:
        for lease in list(filter(should_end, self._leases.values())):
            self.end_lease(lease)

    def free(
        self, lease: Lease, handles: Iterable[str], abandoned_request_ids: Iterable[str]
    ) -> Awaitable[Freed]:
        """Frees these handles, and those that the abandoned requests made or will make."""
        if hashes := set(map(hash, abandoned_request_ids)):
            lease.abandoned.extend(hashes)
            made = [handle for handle, request in lease.requests.items() if request in hashes]
            handles = itertools.chain(handles, made)
        known = [handle for handle in handles if lease.requests.pop(handle, None) is not None]
        return self._start_freeing(lease.account, [known])

    def free_all(self, account: Account) -> Awaitable[Freed]:
        """Frees a tenant's remote tensors. Its leases stay, so its clients can keep new ones."""
        leases = (lease for lease in self._leases.values() if lease.account is account)
        return self._start_freeing(account, list(map(_take_handles, leases)))

    async def close(self) -> None:
        self.end_leases(lambda lease: True)
        await asyncio.gather(*self._freeing, return_exceptions=True)

    def hold(self, account: Account, handle: str, subject: str) -> RemoteTensor:
        remote = self._handles.get(handle)
        if remote is None or remote.account is not account:
            raise CallError(
                Reason.UNKNOWN_HANDLE,
                f"{subject} is a remote tensor that this server does not have. It may have been "
                "freed, by its client or with `opwire free`, its client may have been silent for "
                f"over {self.lease_seconds:g} s, the server may have restarted, or it may belong "
                "to another replica or tenant",
            )
        remote.holders += 1
        return remote

    def let_go(self, remote: RemoteTensor) -> None:
        if self._drop_holder(remote):
            self._on_freed()

    def name_handles(self, lease: Lease, request_id: str, program: bytes, count: int) -> list[str]:
        """Handles for a call's kept results: unguessable, yet the same in each of its retries."""
        self._check_room(lease.account, count)
        call = (
            f"{lease.id} {hashlib.sha256(program).hexdigest()} {request_id or secrets.token_hex()}"
        )
        return [
            hmac.digest(self._secret, f"{position} {call}".encode(), "sha256")[:16].hex()
            for position in range(count)
        ]

    def keep(self, lease: Lease, request_id: str, tensors: Mapping[str, RemoteTensor]) -> None:
        """Keeps tensors by handle, all or none."""
        if lease.id not in self._leases:
            raise _no_lease()
        if request_id and hash(request_id) in lease.abandoned:
            raise CallError(Reason.EXPIRED, "the client gave up on this request_id")
        fresh = {
            handle: remote for handle, remote in tensors.items() if handle not in self._handles
        }
        self._check_room(lease.account, len(fresh))
        for handle, remote in fresh.items():
            if not remote.holders:
                self._ledger.count_remote(remote.account, remote.tensor, 1)
            remote.holders += 1
            self._handles[handle] = remote
            lease.requests[handle] = hash(request_id)
            lease.account.handles += 1

    def _start_freeing(self, account: Account, batches: list[Collection[str]]) -> Awaitable[Freed]:
        if not (count := sum(map(len, batches))):  # So a plain renewal waits for nothing.
            done = asyncio.get_running_loop().create_future()
            done.set_result(Freed(0, 0))
            return done
        account.handles -= count
        task = asyncio.create_task(self._free(account, itertools.chain(*batches)))
        self._freeing.add(task)
        task.add_done_callback(self._end_freeing)
        return asyncio.shield(task)

    async def _free(self, account: Account, handles: Iterable[str]) -> Freed:
        count = nbytes = 0
        async with account.freeing:
            stints = Stints()
            for handle in handles:
                remote = self._handles.pop(handle)
                count += 1
                nbytes += remote.spec.nbytes if self._drop_holder(remote) else 0
                await stints.pause_if_due()
        self._on_freed()  # It looks at every waiting call, so not for each tensor.
        return Freed(count, nbytes)

    def _end_freeing(self, task: asyncio.Task[Freed]) -> None:
        self._freeing.discard(task)
        if not task.cancelled() and (failure := task.exception()):
            _log.error("freeing remote tensors failed", exc_info=failure)

    def _drop_holder(self, remote: RemoteTensor) -> bool:
        remote.holders -= 1
        if not remote.holders:
            self._ledger.count_remote(remote.account, remote.tensor, -1)
            remote.tensor = None
        return not remote.holders

    def _expiry(self) -> float:
        return asyncio.get_running_loop().time() + self.lease_seconds

    def _check_room(self, account: Account, count: int) -> None:
        if account.handles + count > (limit := self._ledger.limits.stored_tensors_per_tenant):
            raise CallError(
                Reason.COUNT_LIMIT,
                f"the tenant has {account.handles} remote tensors, "
                f"and the limit is {limit}; free some",
            )


def _take_handles(lease: Lease) -> Collection[str]:
    taken, lease.requests = lease.requests, {}
    return taken


def _no_lease() -> CallError:
    return CallError(
        Reason.UNKNOWN_LEASE,
        "the lease is unknown: it ended, or the server restarted. Its tensors are gone",
    )
