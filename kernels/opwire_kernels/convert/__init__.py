"""Changing a tensor's dtype or layout, so that operators can be chained."""

from opwire_kernels.convert import probes, reference, spec
from opwire_kernels.operators import Operator

OPERATORS = (
    Operator("cast", ("x",), spec.check_cast, reference.cast, probes.cast),
    Operator("relayout", ("x",), spec.check_relayout, reference.relayout, probes.relayout),
)
