"""The methods of the array operators. They follow NumPy 2; docs/operators/arrays.md says how."""

from collections.abc import Mapping, Sequence
from types import EllipsisType
from typing import Any, Generic, SupportsIndex, TypeAlias, TypeVar

from numpy.typing import DTypeLike

from opwire._applying import Applying, Input, Result
from opwire._errors import InvalidArgument

Axes: TypeAlias = int | Sequence[int] | None
Shape: TypeAlias = int | Sequence[int]
Subscript: TypeAlias = SupportsIndex | slice | EllipsisType | None
Key: TypeAlias = Subscript | tuple[Subscript, ...]

TwoResults = TypeVar("TwoResults")


class ArrayOperators(Applying[Input, Result], Generic[Input, Result, TwoResults]):
    def reshape(self, x: Input, shape: Shape) -> Result:
        """The same elements in another shape, of which one length may be -1."""
        return self._one("reshape", {"x": x}, shape=shape)

    def broadcast_to(self, x: Input, shape: Shape) -> Result:
        """Repeats `x` along new axes in front, and along its axes of length 1."""
        return self._one("broadcast_to", {"x": x}, shape=shape)

    def permute_dims(self, x: Input, axes: Sequence[int]) -> Result:
        """Axis `n` of the result is axis `axes[n]` of `x`."""
        return self._one("permute_dims", {"x": x}, axes=axes)

    def flip(self, x: Input, axis: Axes = None) -> Result:
        """Reverses some axes, or all."""
        return self._one("flip", {"x": x}, axis=axis)

    def getitem(self, x: Input, key: Key = ()) -> Result:
        """`x[key]`, with integers, slices, `None` and `...`. `numpy.s_[:, 1:]` makes a key."""
        return self._one("getitem", {"x": x}, key=key)

    def concat(self, arrays: Sequence[Input], axis: int | None = 0) -> Result:
        """Joins up to 1024 arrays along an axis that they have."""
        return self._one("concat", _numbered("concat", arrays), axis=axis)

    def stack(self, arrays: Sequence[Input], axis: int = 0) -> Result:
        """Joins up to 1024 arrays of one shape along a new axis."""
        return self._one("stack", _numbered("stack", arrays), axis=axis)

    def take(self, x: Input, indices: Input, axis: int | None = None) -> Result:
        """The slices of `x` that `indices` names along `axis`. Negative ones count from the end."""
        return self._one("take", {"x": x, "indices": indices}, axis=axis)

    def take_along_axis(self, x: Input, indices: Input, axis: int = -1) -> Result:
        """From each line of `x` along `axis`, the elements that that line of `indices` names."""
        return self._one("take_along_axis", {"x": x, "indices": indices}, axis=axis)

    def top_k(self, x: Input, k: int, *, axis: int = -1) -> TwoResults:
        """(values, indices) of the `k` largest: largest first, and ties by the lower index."""
        results: TwoResults = self._apply("top_k", {"x": x}, {"k": k, "axis": axis}, 2)
        return results

    def one_hot(
        self,
        index: Input,
        classes: int,
        *,
        axis: int = -1,
        dtype: DTypeLike = "float32",
        ignore: int | None = None,
    ) -> Result:
        """A new axis of length `classes`, with 1 at `index`. All zeros where `index == ignore`."""
        return self._one(
            "one_hot", {"index": index}, classes=classes, axis=axis, dtype=dtype, ignore=ignore
        )

    def where(self, condition: Input, x1: Input, x2: Input) -> Result:
        """`x1` where `condition` is true, and `x2` elsewhere."""
        return self._with_numbers("where", {"condition": condition}, x1=x1, x2=x2)

    def clip(self, x: Input, min: Input | None = None, max: Input | None = None) -> Result:
        """`minimum(maximum(x, min), max)`. Either bound may be left out."""
        return self._with_numbers("clip", {"x": x}, min=min, max=max)

    def add(self, x1: Input, x2: Input) -> Result:
        """`x1 + x2`."""
        return self._with_numbers("add", {}, x1=x1, x2=x2)

    def subtract(self, x1: Input, x2: Input) -> Result:
        """`x1 - x2`."""
        return self._with_numbers("subtract", {}, x1=x1, x2=x2)

    def multiply(self, x1: Input, x2: Input) -> Result:
        """`x1 * x2`."""
        return self._with_numbers("multiply", {}, x1=x1, x2=x2)

    def divide(self, x1: Input, x2: Input) -> Result:
        """`x1 / x2`. Integers give float64."""
        return self._with_numbers("divide", {}, x1=x1, x2=x2)

    def maximum(self, x1: Input, x2: Input) -> Result:
        """The larger of each pair of elements. NaN wins."""
        return self._with_numbers("maximum", {}, x1=x1, x2=x2)

    def minimum(self, x1: Input, x2: Input) -> Result:
        """The smaller of each pair of elements. NaN wins."""
        return self._with_numbers("minimum", {}, x1=x1, x2=x2)

    def equal(self, x1: Input, x2: Input) -> Result:
        """`x1 == x2`, element by element."""
        return self._with_numbers("equal", {}, x1=x1, x2=x2)

    def not_equal(self, x1: Input, x2: Input) -> Result:
        """`x1 != x2`, element by element."""
        return self._with_numbers("not_equal", {}, x1=x1, x2=x2)

    def less(self, x1: Input, x2: Input) -> Result:
        """`x1 < x2`."""
        return self._with_numbers("less", {}, x1=x1, x2=x2)

    def less_equal(self, x1: Input, x2: Input) -> Result:
        """`x1 <= x2`."""
        return self._with_numbers("less_equal", {}, x1=x1, x2=x2)

    def greater(self, x1: Input, x2: Input) -> Result:
        """`x1 > x2`."""
        return self._with_numbers("greater", {}, x1=x1, x2=x2)

    def greater_equal(self, x1: Input, x2: Input) -> Result:
        """`x1 >= x2`."""
        return self._with_numbers("greater_equal", {}, x1=x1, x2=x2)

    def logical_and(self, x1: Input, x2: Input) -> Result:
        """True where neither is 0."""
        return self._with_numbers("logical_and", {}, x1=x1, x2=x2)

    def logical_or(self, x1: Input, x2: Input) -> Result:
        """True where either is not 0."""
        return self._with_numbers("logical_or", {}, x1=x1, x2=x2)

    def bitwise_and(self, x1: Input, x2: Input) -> Result:
        """`x1 & x2`, of bools or integers."""
        return self._with_numbers("bitwise_and", {}, x1=x1, x2=x2)

    def bitwise_or(self, x1: Input, x2: Input) -> Result:
        """`x1 | x2`, of bools or integers."""
        return self._with_numbers("bitwise_or", {}, x1=x1, x2=x2)

    def negative(self, x: Input) -> Result:
        """`-x`."""
        return self._one("negative", {"x": x})

    def abs(self, x: Input) -> Result:
        """The absolute value."""
        return self._one("abs", {"x": x})

    def round(self, x: Input) -> Result:
        """Rounds to the nearest whole number, and halves to the even one."""
        return self._one("round", {"x": x})

    def floor(self, x: Input) -> Result:
        """The largest whole number that is not above `x`."""
        return self._one("floor", {"x": x})

    def sqrt(self, x: Input) -> Result:
        """The square root."""
        return self._one("sqrt", {"x": x})

    def exp(self, x: Input) -> Result:
        """e to the power of `x`."""
        return self._one("exp", {"x": x})

    def log(self, x: Input) -> Result:
        """The natural logarithm."""
        return self._one("log", {"x": x})

    def tanh(self, x: Input) -> Result:
        """The hyperbolic tangent."""
        return self._one("tanh", {"x": x})

    def relu(self, x: Input) -> Result:
        """`maximum(x, 0)`."""
        return self._one("relu", {"x": x})

    def sigmoid(self, x: Input) -> Result:
        """`1 / (1 + exp(-x))`."""
        return self._one("sigmoid", {"x": x})

    def silu(self, x: Input) -> Result:
        """`x * sigmoid(x)`."""
        return self._one("silu", {"x": x})

    def logical_not(self, x: Input) -> Result:
        """True where `x` is 0."""
        return self._one("logical_not", {"x": x})

    def bitwise_invert(self, x: Input) -> Result:
        """`~x`, of bools or integers."""
        return self._one("bitwise_invert", {"x": x})

    def sum(self, x: Input, axis: Axes = None, *, keepdims: bool = False) -> Result:
        """The sum. Bools and integers give int64."""
        return self._one("sum", {"x": x}, axis=axis, keepdims=keepdims)

    def mean(self, x: Input, axis: Axes = None, *, keepdims: bool = False) -> Result:
        """The mean. Bools and integers give float64."""
        return self._one("mean", {"x": x}, axis=axis, keepdims=keepdims)

    def max(self, x: Input, axis: Axes = None, *, keepdims: bool = False) -> Result:
        """The largest element. NaN wins."""
        return self._one("max", {"x": x}, axis=axis, keepdims=keepdims)

    def min(self, x: Input, axis: Axes = None, *, keepdims: bool = False) -> Result:
        """The smallest element. NaN wins."""
        return self._one("min", {"x": x}, axis=axis, keepdims=keepdims)

    def argmax(self, x: Input, axis: int | None = None, *, keepdims: bool = False) -> Result:
        """Where the first largest element is, as int64. NaN wins."""
        return self._one("argmax", {"x": x}, axis=axis, keepdims=keepdims)

    def argmin(self, x: Input, axis: int | None = None, *, keepdims: bool = False) -> Result:
        """Where the first smallest element is, as int64. NaN wins."""
        return self._one("argmin", {"x": x}, axis=axis, keepdims=keepdims)

    def softmax(self, x: Input, axis: int = -1) -> Result:
        """`exp(x)`, divided by its sum along `axis`. It does not overflow."""
        return self._one("softmax", {"x": x}, axis=axis)

    def log_softmax(self, x: Input, axis: int = -1) -> Result:
        """The logarithm of `softmax`. It stays finite where `softmax` would round to 0."""
        return self._one("log_softmax", {"x": x}, axis=axis)

    def _with_numbers(self, operator: str, tensors: Mapping[str, Input], **operands: Any) -> Result:
        """Sends Python numbers as parameters, since they have no dtype of their own.

        NumPy's scalars have one, and go as tensors. `isinstance` would mistake a `numpy.float64`.
        """
        inputs, numbers = dict(tensors), {}
        for name, operand in operands.items():
            if type(operand) in (int, float):
                numbers[f"{name}_number"] = operand
            else:
                inputs[name] = operand
        return self._one(operator, inputs, **numbers)


def _numbered(operator: str, arrays: Any) -> dict[str, Any]:
    if not isinstance(arrays, Sequence) or isinstance(arrays, str | bytes):
        raise InvalidArgument(
            f"{operator}: arrays is a {type(arrays).__name__}; it must be a list of arrays"
        )
    inputs = {f"arrays[{position}]": array for position, array in enumerate(arrays)}
    for name, array in inputs.items():
        if array is None:
            raise InvalidArgument(f"{operator}: {name} is None; it must be an array")
    return inputs
