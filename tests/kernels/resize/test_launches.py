"""Which tables a GPU keeps between calls, and how many launches a call then takes."""

import pytest

from opwire_kernels.algorithms import Options
from opwire_kernels.operators import sample
from opwire_kernels.tensors import FLOAT16, FLOAT32
from tests.kernels.resize.cases import FILTERS, call, label


@pytest.fixture
def launched(emulated, monkeypatch):
    """The name of each kernel's template, as it is launched."""
    names, launch = [], emulated.device.launch

    def record(kernel, *arguments):
        names.append(kernel.name.partition("<")[0])
        launch(kernel, *arguments)

    monkeypatch.setattr(emulated.device, "launch", record)
    emulated.device.tables.clear()
    return names


@pytest.mark.parametrize("operator", ["resize", "resize_backward"])
@pytest.mark.parametrize("options", FILTERS, ids=label)
def test_a_repeated_call_is_one_launch(emulated, launched, operator, options):
    arguments = call(operator, sample((1, 2, 8, 6), FLOAT32), (11, 7), **options)
    emulated.run(operator, **arguments)
    for algorithm in emulated.algorithms(operator, **arguments):
        launched.clear()
        emulated.run(operator, Options(algorithm), **arguments)
        assert launched == [algorithm]


def test_other_batches_and_dtypes_share_the_tables(emulated, launched):
    emulated.run("resize", x=sample((1, 2, 9, 11), FLOAT32), size=14)
    emulated.run("resize", x=sample((3, 5, 9, 11), FLOAT16), size=14)
    assert launched == ["tabulate", "tabulate", "tiled", "tiled"]


def test_cached_tables_are_not_workspace(emulated):
    x = sample((1, 2, 9, 11), FLOAT32)
    assert emulated.plan("resize", Options(workspace_limit=0), x=x, size=1000).workspace == 0


def test_tables_too_large_for_the_cache_are_workspace(emulated):
    emulated.device.tables.clear()
    arguments = {"x": sample((1, 1, 2, 9), FLOAT32), "size": (3, 44_000)}
    assert emulated.plan("resize", **arguments).workspace > 1 << 20
    emulated.check("resize", **arguments)
    assert not emulated.device.tables
