"""Changing a tensor's dtype or layout, so that operators can be chained."""

from opwire_kernels.operators import Operator
from opwire_kernels.ops.convert import probes, reference, spec

OPERATORS = (
    Operator("cast", ("x",), spec.check_cast, reference.cast, probes.cast),
    Operator("relayout", ("x",), spec.check_relayout, reference.relayout, probes.relayout),
)
