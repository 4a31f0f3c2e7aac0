"""The table of instructions.

For `IMAD.HI.U32 R1, R2, R3, RZ`, the handler of IMAD is called with the `Threads` that run it, the
modifiers ("HI", "U32") and the four operands. A target may also be a source, so a handler reads
everything before it writes. An opcode or a modifier that is not listed is an error, never a guess.

To add an instruction, write its handler, and a kernel that needs it in expressions.py or
teamwork.cu.
"""

from collections.abc import Callable
from dataclasses import dataclass

DEFINITIONS = {}


@dataclass(frozen=True)
class Definition:
    handler: Callable
    modifiers: frozenset[str]
    carries: bool  # After its target, the handler takes the lists of carries out and carries in.
    steers: bool  # It decides where threads go next; see control.py.


def instruction(opcodes, modifiers="", *, carries=False, steers=False):
    def define(handler):
        for opcode in opcodes.split():
            DEFINITIONS[opcode] = Definition(handler, frozenset(modifiers.split()), carries, steers)
        return handler

    return define


def pick(modifiers, choices, default=None):
    """The choice that the first matching modifier names."""
    for modifier in modifiers:
        if modifier in choices:
            return choices[modifier]
    return default
