"""However a call is cut up, by a workspace limit or among threads, its results are the same."""

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

from opwire_kernels.algorithms import Options
from opwire_kernels.devices.cpu.device import CpuRun
from opwire_kernels.errors import NoAlgorithmError
from opwire_kernels.ops.deform_conv.spec import DTYPES
from opwire_kernels.tensors import FLOAT32, spec
from opwire_kernels.tolerance import EXACT
from tests.kernels.deform_conv.calls import DATA, FILTER, OPERATORS, call, layer
from tests.support.backends import reference


@pytest.mark.parametrize("batch", [1, 33, 37, 80])
@pytest.mark.parametrize("operator", OPERATORS)
def test_a_batch_in_chunks_equals_one_sample_calls(backend, operator, batch):
    tensors = layer((batch, 2, 4, 4), 3)
    singles = []
    for n in range(batch):
        one = {name: tensors[name][n : n + 1] for name in ("x", "offset", "mask", "grad")}
        singles.append(reference(operator, **call(operator, {**tensors, **one})))
    if operator == DATA:
        expected = tuple(map(np.concatenate, zip(*singles, strict=True)))
    else:
        expected = np.sum(singles, axis=0) if operator == FILTER else np.concatenate(singles)
    arguments = call(operator, tensors)
    limit = backend.plan(operator, **arguments).workspace // (2 if batch == 1 else 7)
    backend.check(operator, Options(workspace_limit=limit), expected=expected, **arguments)


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("operator", OPERATORS)
def test_a_sample_whose_columns_do_not_fit_is_cut_by_pixels(backend, operator, groups):
    arguments = call(operator, layer((2, 8, 19, 21), groups=groups, flip=True))
    options = Options(workspace_limit=100_000)  # One sample's columns take 114,912 bytes.
    assert backend.algorithms(operator, options, **arguments) == backend.algorithms(
        operator, **arguments
    )
    backend.check(operator, options, **arguments)


@pytest.mark.parametrize("operator", OPERATORS)
def test_the_workspace_that_a_refusal_asks_for_is_enough(backend, operator):
    arguments = call(operator, layer((2, 8, 19, 21)))
    with pytest.raises(NoAlgorithmError, match=r"needs \d+ bytes") as refusal:
        backend.plan(operator, Options(workspace_limit=0), **arguments)
    least = int(str(refusal.value).split("needs ")[1].split()[0])
    for limit in (least, least + 1, 2 * least, 5 * least, 20 * least):
        assert (
            backend.plan(operator, Options(workspace_limit=limit), **arguments).workspace <= limit
        )


@pytest.mark.parametrize("operator", OPERATORS)
def test_a_large_batch_needs_no_more_workspace_than_the_budget(backend, operator):
    shapes = {
        "x": (64, 64, 360, 360),
        "weight": (64, 64, 3, 3),
        "offset": (64, 18, 360, 360),
        "grad": (64, 64, 360, 360),
    }
    tensors = {name: spec(shape, FLOAT32) for name, shape in shapes.items()}
    plan = backend.plan(operator, padding=1, **call(operator, tensors))
    assert plan.workspace <= plan.target.workspace_budget


@pytest.mark.parametrize(
    "unused", [{"x_grad"}, {"mask_grad"}, {"offset_grad", "mask_grad"}, {"x_grad", "offset_grad"}]
)
def test_the_gradients_that_are_used_do_not_need_the_others(backend, unused):
    arguments = call(DATA, layer((2, 8, 9, 7), deformable_groups=2))
    expected = reference(DATA, **arguments)
    options = Options(unused_outputs=frozenset(unused))
    for plan, results in backend.run_each(DATA, options, **arguments):
        for name, result, wanted in zip(plan.operator.outputs, results, expected, strict=True):
            assert name in unused or plan.problem.tolerance.mismatch(result, wanted) is None
    if "x_grad" in unused:
        whole = backend.plan(DATA, **arguments).workspace
        assert backend.plan(DATA, options, **arguments).workspace < whole


@pytest.mark.parametrize("deformable_groups", [1, 2, 4])
@pytest.mark.parametrize("operator", OPERATORS)
def test_cpu_results_do_not_depend_on_who_takes_which_piece(
    cpu, monkeypatch, operator, deformable_groups
):
    arguments = call(operator, layer((1, 32, 50, 45), deformable_groups=deformable_groups))
    expected = cpu.run(operator, **arguments)
    used = set()

    def backwards(run, task, items, work, *, workers=None, blas=False):
        for item in reversed(range(items)):
            worker = item % (workers or run.target.threads)
            used.add((blas, worker))
            list(task(worker, item))

    monkeypatch.setattr(CpuRun, "stepwise", backwards)
    with threadpool_limits(1):
        cpu.check(operator, expected=expected, tolerance=EXACT, **arguments)
    assert {worker for blas, worker in used if blas} == set(range(cpu.device.threads))


@st.composite
def layers(draw):
    def pair(lowest, highest):
        return draw(st.tuples(*[st.integers(lowest, highest)] * 2))

    channels = draw(st.sampled_from([1, 3, 6, 8, 16, 20, 40]))
    divisors = st.sampled_from([n for n in range(1, channels + 1) if channels % n == 0])
    groups, size, dilation = draw(divisors), pair(1, 3), pair(1, 2)
    image = [(k - 1) * d + extra for k, d, extra in zip(size, dilation, pair(1, 9), strict=True)]
    return layer(
        (draw(st.integers(1, 4)), channels, *image),
        groups * draw(st.integers(1, 3)),
        size=size,
        groups=groups,
        deformable_groups=draw(divisors),
        dtype=draw(st.sampled_from(DTYPES)),
        stride=pair(1, 3),
        padding=pair(0, 2),
        dilation=dilation,
        flip=draw(st.booleans()),
    )


@pytest.mark.slow
@pytest.mark.parametrize("operator", OPERATORS)
@hypothesis.given(tensors=layers(), share=st.sampled_from([1, 0.6, 0.25]))
def test_any_layer_in_any_workspace_matches_the_reference(backend, operator, tensors, share):
    arguments = call(operator, tensors)
    options = Options(workspace_limit=int(share * backend.plan(operator, **arguments).workspace))
    try:
        backend.plan(operator, options, **arguments)
    except NoAlgorithmError:
        options = None
    backend.check(operator, options, **arguments)
