"""The blocking client, with its graphs and remote tensors."""

from collections.abc import Mapping, Sequence
from typing import Any, Self, overload

from numpy.typing import ArrayLike

from opwire import _calls as calls
from opwire._base_client import BaseClient
from opwire._graph import Keep, Operand, Recorder, Step, Value, keep_array
from opwire._operators import Operators
from opwire._options import Options
from opwire._program import Program
from opwire._remote import Remote
from opwire._repeats import program_of_call
from opwire._reports import Info, Plan
from opwire._transport.attempts import Attempts
from opwire._transport.connection import Connection
from opwire._wire.tensors import Array


class RemoteTensor(Remote):
    """An immutable tensor on the server. Any operator takes it in place of an array."""

    def numpy(self) -> Array:
        """Downloads a copy."""
        array: Array = _run(self._connection, self._options, [self])[0]
        return array

    def free(self) -> None:
        """Gives its memory back now. Calls that already use it are not disturbed."""
        self._free()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.free()


class Graph(Recorder):
    """Records operators, to run them in one call. Arrays are read at each `run`."""

    @overload
    def run(self, values: Value) -> Array: ...
    @overload
    def run(self, values: Keep) -> RemoteTensor: ...
    @overload
    def run(self, values: Sequence[Value]) -> tuple[Array, ...]: ...
    @overload
    def run(self, values: Sequence[Operand | Keep]) -> tuple[Any, ...]: ...
    def run(self, values: Any) -> Any:
        """One value gives one result; a list gives a tuple."""
        wanted, several = self._wanted(values)
        results = _run(self._connection, self._options, wanted)
        return tuple(results) if several else results[0]

    def plan(self, values: Value | Keep | Sequence[Operand | Keep]) -> Plan:
        """Checks what `run` would do. Nothing runs or is uploaded."""
        return calls.plan(
            Attempts(self._options.timeout), self._connection, self._wanted(values)[0]
        )

    def _plan_now(self, value: Value) -> Plan:
        return self.plan(value)


class Client(
    BaseClient,
    Operators[
        ArrayLike | Remote, Array, tuple[Array, Array], tuple[Array, Array, Array], list[bytes]
    ],
):
    """Runs operators on a server. Safe across threads and after `fork`."""

    def info(self) -> Info:
        return calls.info(Attempts(self._options.timeout), self._connection)

    def put(self, array: ArrayLike) -> RemoteTensor:
        """Uploads an array, to use it in many calls."""
        tensor: RemoteTensor = _run(self._connection, self._options, [keep_array(array)])[0]
        return tensor

    def graph(self) -> Graph:
        return Graph(self._connection, self._options)

    def close(self) -> None:
        """Frees the remote tensors and disconnects, for every client from `with_options` too."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _apply(
        self, operator: str, inputs: Mapping[str, Any], parameters: Mapping[str, Any], outputs: int
    ) -> Any:
        options = self._options
        with calls.ReportedAttempts(options) as attempts:
            program = program_of_call(operator, inputs, parameters, outputs, options) or Program(
                Step.record(operator, inputs, parameters, outputs, options).values()
            )
            results = calls.run_program(attempts, self._connection, program, options, RemoteTensor)
        return results[0] if outputs == 1 else tuple(results)


def _run(connection: Connection, options: Options, wanted: Sequence[Any]) -> list[Any]:
    with calls.ReportedAttempts(options) as attempts:
        return calls.run(attempts, connection, wanted, options, RemoteTensor)
