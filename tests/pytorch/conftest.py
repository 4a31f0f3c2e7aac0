import dataclasses

import pytest

from opwire_server._pipeline.carriers import OneMessage


@dataclasses.dataclass
class Call:
    """What one program took across the wire."""

    operators: list[str]
    results: int
    uploaded: int
    downloaded: int


@pytest.fixture
def calls(monkeypatch):
    """The small programs that this process's servers have run, in order."""
    seen, send = [], OneMessage.send

    async def note(carrier, execution, results):
        await send(carrier, execution, results)
        program = execution.plan.program
        operators = [node.operator.name for node in program.nodes]
        sizes = sum(map(len, carrier.data)), sum(map(len, results))
        seen.append(Call(operators, len(program.results), *sizes))

    monkeypatch.setattr(OneMessage, "send", note)
    return seen


@pytest.fixture
def stored(calls, client):
    """A function that gives the bytes which `client` keeps on the server."""
    before = client.info().memory_used
    return lambda: client.info().memory_used - before


@pytest.fixture(autouse=True)
def seeded():
    pytest.importorskip("torch").manual_seed(0)
