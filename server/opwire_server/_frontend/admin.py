"""The methods of opwire.v1.AdminService. None waits for memory, the device or start-up."""

import asyncio
import collections
import dataclasses
import logging
import time
from typing import Any

import grpc

from opwire._wire import messages
from opwire._wire.framing import ADMIN_SERVICE
from opwire._wire.parameters import brief
from opwire._wire.status import Reason
from opwire_server._auth.access import Access
from opwire_server._auth.tenants import Tenant, short_digest
from opwire_server._errors import CallError
from opwire_server._frontend.rpc import Rpcs
from opwire_server._pipeline.calls import Call
from opwire_server._pipeline.pipeline import Pipeline
from opwire_server._planning import requests
from opwire_server._scheduling.ledger import Account, History

MAX_LISTED = 10_000  # The most calls or tenants in a reply, so that it fits one message.

_METHODS = ("ListCalls", "CancelCall", "ListTenants", "FreeTensors")
_STOP_SECONDS = 0.25  # How long CancelCall waits to see its call end.
_log = logging.getLogger("opwire.server")


class AdminService:
    def __init__(self, pipeline: Pipeline, access: Access) -> None:
        self._pipeline = pipeline
        self._access = access

    def handlers(self, rpcs: Rpcs) -> grpc.GenericRpcHandler:
        bodies = self._list_calls, self._cancel_call, self._list_tenants, self._free_tensors
        methods: dict[str, Any] = {
            name: grpc.unary_unary_rpc_method_handler(rpcs.handler(name, body))
            for name, body in zip(_METHODS, bodies, strict=True)
        }
        return grpc.method_handlers_generic_handler(ADMIN_SERVICE, methods)

    async def _list_calls(self, call: Call, serialized: bytes, context: Any) -> bytes:
        requests.parse(messages.ListCallsRequest, serialized)
        calls = self._calls_seen_by(call.caller)
        return messages.ListCallsResponse(
            calls=map(_describe_call, calls[:MAX_LISTED]), omitted=len(calls[MAX_LISTED:])
        ).SerializeToString()

    async def _cancel_call(self, call: Call, serialized: bytes, context: Any) -> bytes:
        call_id = requests.parse(messages.CancelCallRequest, serialized).call_id
        seen = self._calls_seen_by(call.caller)
        target = next((each for each in seen if each.id == call_id), None)
        if target is None:
            raise CallError(
                Reason.UNKNOWN_CALL,
                f"no call with the id {brief(call_id)} is in flight here{_scope(call.caller)}",
            )
        found = _describe_call(target)
        who = "its own tenant" if target.caller is call.caller else "an administrator"
        self._pipeline.cancel(target, f"{who} cancelled the call")
        _log_action("cancelled a call", call, call_id=target.id, tenant=found.tenant)
        ended = await self._pipeline.finish_call(target, _STOP_SECONDS)
        return messages.CancelCallResponse(call=found, ended=ended).SerializeToString()

    async def _list_tenants(self, call: Call, serialized: bytes, context: Any) -> bytes:
        requests.parse(messages.ListTenantsRequest, serialized)
        described = {
            name: self._describe_tenant(tenant)
            for name, tenant in self._tenants_seen_by(call.caller).items()
        }
        for running in self._calls_seen_by(call.caller):
            described[running.caller.tenant.name].device_seconds += running.device_seconds
        tenants = sorted(described.values(), key=lambda each: (-each.device_seconds, each.tenant))
        tokens, now = self._tokens_by_tenant(), time.monotonic()
        for tenant in tenants:
            last_uses = self._history(tenant.tenant).token_uses
            for token in tokens[tenant.tenant]:
                idle_seconds = now - last_uses[token] if token in last_uses else None
                tenant.tokens.add(token=token, idle_seconds=idle_seconds)
        return messages.ListTenantsResponse(
            tenants=tenants[:MAX_LISTED], omitted=len(tenants[MAX_LISTED:])
        ).SerializeToString()

    async def _free_tensors(self, call: Call, serialized: bytes, context: Any) -> bytes:
        name = requests.parse(messages.FreeTensorsRequest, serialized).tenant
        if name not in self._tenants_seen_by(call.caller):
            raise CallError(
                Reason.UNKNOWN_TENANT, f"no tenant is named {brief(name)}{_scope(call.caller)}"
            )
        # Even if the caller leaves meanwhile, the log must say what it did.
        return await asyncio.shield(self._free_and_log(call, name))

    async def _free_and_log(self, call: Call, name: str) -> bytes:
        freed = messages.FreeTensorsResponse()
        if account := self._pipeline.ledger.accounts.get(name):
            before = account.remote_bytes
            freed.freed_tensors, freed.freed_bytes = await self._pipeline.store.free_all(account)
            # The tenant may have kept new tensors meanwhile, and its calls may have ended.
            freed.held_bytes = min(before - freed.freed_bytes, account.remote_bytes)
        _log_action(
            "freed remote tensors",
            call,
            tenant=name,
            freed_tensors=freed.freed_tensors,
            freed_bytes=freed.freed_bytes,
        )
        return freed.SerializeToString()

    def _calls_seen_by(self, viewer: Account) -> list[Call]:
        """The calls that this tenant may see, oldest first."""
        return [
            call
            for call in self._pipeline.calls
            if (viewer.tenant.admin or call.caller is viewer) and call.method not in _METHODS
        ]

    def _tenants_seen_by(self, viewer: Account) -> dict[str, Tenant]:
        if not viewer.tenant.admin:
            return {viewer.tenant.name: viewer.tenant}
        # A tenant that was removed from the file has no rights, but may still hold something.
        active = {
            name: dataclasses.replace(account.tenant, admin=False)
            for name, account in self._pipeline.ledger.accounts.items()
        }
        return active | {tenant.name: tenant for tenant in self._access.tokens.values()}

    def _tokens_by_tenant(self) -> dict[str, list[str]]:
        tokens = collections.defaultdict(list)
        for token_digest, tenant in self._access.tokens.items():
            tokens[tenant.name].append(short_digest(token_digest))
        return tokens

    def _describe_tenant(self, tenant: Tenant) -> messages.TenantInfo:
        ledger = self._pipeline.ledger
        account = ledger.accounts.get(tenant.name) or Account(tenant)
        history = self._history(tenant.name)
        return messages.TenantInfo(
            tenant=tenant.name,
            admin=tenant.admin,
            memory_limit=ledger.quota(tenant),
            memory_used=account.used,
            stored_tensors=account.handles,
            device_seconds=history.device_seconds,
            running_calls=account.running,
            waiting_calls=account.waiting,
            finished_calls=history.finished_calls,
        )

    def _history(self, name: str) -> History:
        return self._pipeline.ledger.histories.get(name) or History()


def _describe_call(call: Call) -> messages.CallInfo:
    return messages.CallInfo(
        call_id=call.id,
        tenant=call.caller.tenant.name,
        peer=call.peer,
        token=call.token,
        method=call.method,
        operator=call.operator,
        state="cancelling" if call.cancellation else call.state,
        seconds=time.monotonic() - call.start,
        device_seconds=call.device_seconds,
        memory=call.claim.memory.nbytes if call.claim else 0,
    )


def _scope(viewer: Account) -> str:
    """Ends a "not found" message. It is the same whether the thing is missing or another's."""
    if viewer.tenant.admin:
        return ""
    return f", as far as {viewer.tenant.name} can see: only an admin sees other tenants"


def _log_action(message: str, by: Call, **fields: object) -> None:
    """Logs who did what. It is a warning, so that a quiet or a crowded log still keeps it."""
    actor = {"by": by.caller.tenant.name, "by_token": by.token or None, "by_peer": by.peer}
    _log.warning(message, extra={"fields": fields | actor})
