"""The array operators' algorithms on the CPU."""

from opwire_kernels.algorithms import Algorithm
from opwire_kernels.ops.arrays import OPERATORS, transposing
from opwire_kernels.ops.convert import cpu as convert
from opwire_kernels.plugins import stepwise

ALGORITHMS: dict[str, tuple[Algorithm, ...]] = {
    **{operator.name: (stepwise.ALGORITHM,) for operator in OPERATORS},
    "permute_dims": (transposing.algorithm(convert.ALGORITHMS["relayout"][0]), stepwise.ALGORITHM),
}
