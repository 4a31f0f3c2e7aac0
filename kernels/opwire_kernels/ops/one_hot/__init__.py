"""Reading and writing one element per position along an axis."""

from opwire_kernels.operators import Operator
from opwire_kernels.ops.one_hot import probes, reference, spec

OPERATORS = (
    Operator("indexing_one_hot", ("x", "index"), spec.check_get, reference.get, probes.get),
    Operator(
        "indexing_set_one_hot",
        ("x", "index", "values"),
        spec.check_set,
        reference.set_,
        probes.set_,
    ),
)
