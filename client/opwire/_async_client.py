"""The asyncio client, with its graphs and remote tensors.

A small call goes from the event loop straight to a held stream. Any other runs the blocking
client's code on a thread, so that copying large arrays never stalls the loop. A client is not tied
to one loop.
"""

import asyncio
import functools
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, Self, TypeAlias, TypeVar, overload

from numpy.typing import ArrayLike

from opwire import _calls as calls
from opwire._base_client import BaseClient
from opwire._errors import DeadlineExceeded
from opwire._graph import Keep, Operand, Recorder, Step, Value, keep_array
from opwire._operators import Operators
from opwire._options import Options
from opwire._program import Program, is_quick_to_describe
from opwire._remote import Remote
from opwire._repeats import program_of_call
from opwire._reports import Info, Plan
from opwire._transport.attempts import Attempts
from opwire._transport.connection import Connection
from opwire._transport.threads import off_event_loop
from opwire._wire.tensors import Array

_Result = TypeVar("_Result")
_Pending: TypeAlias = Coroutine[Any, Any, _Result]

_TIMEOUT_GRACE_SECONDS = 0.1


class AsyncRemoteTensor(Remote):
    """An immutable tensor on the server. Any operator takes it in place of an array."""

    async def numpy(self) -> Array:
        """Downloads a copy."""
        array: Array = (await _run(self._connection, self._options, [self]))[0]
        return array

    async def free(self) -> None:
        """Gives its memory back now. Calls that already use it are not disturbed."""
        await off_event_loop(self._free)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.free()


class AsyncGraph(Recorder):
    """Records operators, to run them in one call. Arrays are read at each `run`."""

    @overload
    async def run(self, values: Value) -> Array: ...
    @overload
    async def run(self, values: Keep) -> AsyncRemoteTensor: ...
    @overload
    async def run(self, values: Sequence[Value]) -> tuple[Array, ...]: ...
    @overload
    async def run(self, values: Sequence[Operand | Keep]) -> tuple[Any, ...]: ...
    async def run(self, values: Any) -> Any:
        """One value gives one result; a list gives a tuple."""
        wanted, several = self._wanted(values)
        results = await _run(self._connection, self._options, wanted)
        return tuple(results) if several else results[0]

    async def plan(self, values: Value | Keep | Sequence[Operand | Keep]) -> Plan:
        """Checks what `run` would do. Nothing runs or is uploaded."""
        return await _on_thread(
            self._options, calls.plan, self._connection, self._wanted(values)[0]
        )

    def _plan_now(self, value: Value) -> Plan:
        raise TypeError(
            "only the server knows a Value's shape and dtype, and asking would block the event "
            "loop. In an async graph, use (await g.plan(value)).nodes[-1].outputs"
        )


class AsyncClient(
    BaseClient,
    Operators[
        ArrayLike | Remote,
        _Pending[Array],
        _Pending[tuple[Array, Array]],
        _Pending[tuple[Array, Array, Array]],
        _Pending[list[bytes]],
    ],
):
    """`Client` with awaitable methods. Cancelling a task cancels its call."""

    async def info(self) -> Info:
        return await _on_thread(self._options, calls.info, self._connection)

    async def put(self, array: ArrayLike) -> AsyncRemoteTensor:
        """Uploads an array, to use it in many calls."""
        tensor: AsyncRemoteTensor = (
            await _run(self._connection, self._options, [keep_array(array)])
        )[0]
        return tensor

    def graph(self) -> AsyncGraph:
        return AsyncGraph(self._connection, self._options)

    async def close(self) -> None:
        """Frees the remote tensors and disconnects, for every client from `with_options` too."""
        await off_event_loop(self._connection.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _apply(
        self, operator: str, inputs: Mapping[str, Any], parameters: Mapping[str, Any], outputs: int
    ) -> Any:
        connection, options = self._connection, self._options
        with calls.ReportedAttempts(options, often_cancelled=True) as attempts:
            if program := program_of_call(operator, inputs, parameters, outputs, options):
                results = await _run_program(attempts, connection, options, program)
            else:
                step = Step.record(operator, inputs, parameters, outputs, options)
                results = await _run_values(attempts, connection, options, step.values())
        return results[0] if outputs == 1 else tuple(results)


async def _run(connection: Connection, options: Options, wanted: Sequence[Any]) -> list[Any]:
    with calls.ReportedAttempts(options, often_cancelled=True) as attempts:
        return await _run_values(attempts, connection, options, wanted)


async def _run_values(
    attempts: Attempts, connection: Connection, options: Options, wanted: Sequence[Any]
) -> list[Any]:
    if is_quick_to_describe(wanted):
        return await _run_program(attempts, connection, options, Program(wanted))
    return await _go_on_thread(attempts, calls.run, connection, wanted, options, AsyncRemoteTensor)


async def _run_program(
    attempts: Attempts, connection: Connection, options: Options, program: Program
) -> list[Any]:
    progress = options.progress
    new_remote = functools.partial(AsyncRemoteTensor, connection, options)
    with program:
        results = None if progress else await connection.run_quickly(attempts, program, new_remote)
        if results is None:
            results = await _go_on_thread(attempts, connection.run, program, progress, new_remote)
        return program.wanted_values(results)


async def _on_thread(options: Options, call: Callable[..., _Result], *arguments: Any) -> _Result:
    return await _go_on_thread(Attempts(options.timeout, often_cancelled=True), call, *arguments)


async def _go_on_thread(
    attempts: Attempts, call: Callable[..., _Result], *arguments: Any
) -> _Result:
    def work() -> _Result:
        attempts.check_cancelled()  # It may have been cancelled while it waited for a thread.
        return call(attempts, *arguments)

    # This timeout covers the wait for a thread. Once a call has one, it checks its own deadline.
    remaining = attempts.remaining
    limit = asyncio.timeout(None if remaining is None else remaining + _TIMEOUT_GRACE_SECONDS)
    try:
        async with limit:
            return await off_event_loop(work, in_turn=True)
    except BaseException as failure:
        attempts.cancel()
        if isinstance(failure, TimeoutError) and limit.expired():
            error = DeadlineExceeded("the call did not finish within its timeout")
            attempts.explain(error)
            raise error from None
        raise
