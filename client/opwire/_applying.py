"""What an operator's method needs from the client or graph that it belongs to."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

Input = TypeVar("Input")
Result = TypeVar("Result")


class Applying(ABC, Generic[Input, Result]):
    @abstractmethod
    def _apply(
        self, operator: str, inputs: Mapping[str, Any], parameters: Mapping[str, Any], outputs: int
    ) -> Any:
        """Returns one result as it is, or several as a tuple."""

    def _one(self, operator: str, inputs: Mapping[str, Input | None], **parameters: Any) -> Result:
        result: Result = self._apply(operator, inputs, parameters, 1)
        return result
