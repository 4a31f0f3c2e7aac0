"""How a call's tensors travel. The pipeline's stages are the same for every carrier."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from opwire._wire import messages
from opwire._wire.sizes import format_size
from opwire._wire.status import Reason
from opwire_server._errors import CallError
from opwire_server._pipeline.execution import Execution


class Carrier(ABC):
    """`Pipeline.execute` calls these methods in the order in which they are defined."""

    data: Sequence[memoryview] = ()  # The inputs' bytes, if they came with the request.
    whole_results = False  # Whether `send` needs the results in host memory, and not in chunks.

    @abstractmethod
    def accept(self, execution: Execution) -> int:
        """Returns the host memory needed to carry this plan, or raises if it cannot be carried."""

    async def wait_for_admission(self, execution: Execution) -> None:
        await execution.wait_for_admission()

    async def receive(self, execution: Execution) -> None:
        """Brings in the inputs that are not in `data`."""
        return

    @abstractmethod
    async def send(self, execution: Execution, results: list[memoryview]) -> None: ...


class OneMessage(Carrier):
    """The inputs come with the request, and the results leave in the reply."""

    whole_results = True
    reply: tuple[messages.ExecuteResponse, list[memoryview]]  # Set once the call has run.

    def __init__(self, data: Sequence[memoryview], result_limit: int) -> None:
        self.data = data
        self._result_limit = result_limit

    def accept(self, execution: Execution) -> int:
        plan = execution.plan
        execution.check_data(self.data)
        if plan.download_bytes > self._result_limit:
            execution.check_memory()  # If that fails too, a stream would not help.
            raise CallError(
                Reason.RESULT_NEEDS_STREAM,
                f"{plan.subject} returns {format_size(plan.download_bytes)}, and one message "
                f"holds {format_size(self._result_limit)}; use opwire's ExecuteStream",
            )
        return plan.upload_bytes + plan.download_bytes

    async def receive(self, execution: Execution) -> None:
        execution.call.host.check_share()  # Unread replies may have piled up since it arrived.

    async def send(self, execution: Execution, results: list[memoryview]) -> None:
        self.reply = execution.describe_results(), results
        execution.call.host.hold(execution.plan.download_bytes)
