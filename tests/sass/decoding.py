"""Turns a line of the listing into a handler and its operands."""

import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from opwire_kernels.tensors import BFLOAT16, FLOAT16
from tests.sass.errors import SassError
from tests.sass.instructions import DEFINITIONS
from tests.sass.operands import FALSE, Number, Predicate, parse

_signature = functools.cache(inspect.signature)


@dataclass(frozen=True, slots=True)
class Instruction:
    opcode: str
    guard: Predicate | None  # It runs only in the threads where this is true.
    handler: Callable
    arguments: tuple  # The modifiers, then the operands.
    steers: bool


@functools.cache
def decode(line):
    line = re.sub(r"\.(reuse|ROW|COL)\b", "", line)  # These change no result.
    guard, name, rest = re.fullmatch(r"(?:@(\S+)\s+)?(\S+)\s*(.*)", line).groups()
    opcode, *modifiers = name.split(".")
    if opcode not in DEFINITIONS:
        opcode = opcode.removeprefix("U")  # UIADD3 is IADD3 on uniform registers.
    definition = DEFINITIONS.get(opcode)
    if definition is None or not definition.modifiers.issuperset(modifiers):
        raise SassError(f"unknown instruction {name}; add it to tests/sass/instructions")
    operands = [parse(text) for text in rest.replace(",", " ").split()]
    if opcode.startswith("H"):
        operands = _pack_halves(operands, BFLOAT16 if "BF16_V2" in modifiers else FLOAT16)
    if definition.carries:
        operands = _group_carries(*operands)
    arguments = (tuple(modifiers), *operands)
    steering = {"taken": None, "following": None} if definition.steers else {}
    try:
        _signature(definition.handler).bind("threads", *arguments, **steering)
    except TypeError as error:
        raise SassError(f"unknown instruction {name} with these operands: {error}") from None
    return Instruction(
        opcode, guard and parse(guard), definition.handler, arguments, definition.steers
    )


def _pack_halves(operands, dtype):
    """A constant pair of halves is printed as two numbers, the high one first."""
    for position, high in enumerate(operands):
        if isinstance(high, Number):
            bits = np.array([operands[position + 1].value, high.value], dtype).view(np.uint32)
            return [*operands[:position], Number(int(bits[0])), *operands[position + 2 :]]
    return operands


def _group_carries(target, *operands):
    """Predicates before the values receive carries, and those after them bring carries in."""
    values = [n for n, operand in enumerate(operands) if not isinstance(operand, Predicate)]
    first, end = values[0], values[-1] + 1
    carries_in = [carry for carry in operands[end:] if carry is not FALSE]
    return [target, operands[:first], carries_in, *operands[first:end]]
