"""Instructions that compute, each in a small real kernel, against plain Python."""

import itertools
import re
from fractions import Fraction

import numpy as np
import pytest

from opwire_kernels.tensors import BFLOAT16, FLOAT16, FLOAT32
from tests.sass import expressions
from tests.sass.small_kernels import HERE, functions, run

THREADS = 1024
EDGES = [0, 1, 7, 31, 32, 33, 200, 2**31 - 1, 2**31, 2**32 - 1]
HALF_TYPES = {"H": FLOAT16, "B": BFLOAT16}
KERNEL = """
__global__ void expression_{number}(const uint4* inputs, u32* results) {{
  const uint4 input = inputs[threadIdx.x];
  [[maybe_unused]] const u32 a = input.x, b = input.y, c = input.z;
  results[threadIdx.x] = bits_of({code});
}}
"""


def each_of(table):
    return pytest.mark.parametrize("row", table, ids=[code for _, code, _ in table])


def for_type(letter, code):
    return code.replace("H(", f"{letter}(")


@pytest.fixture(scope="module")
def evaluate(tmp_path_factory):
    tables = [expressions.ON_INTEGERS, expressions.ON_FLOATS, expressions.ON_PAIRS]
    tables += [expressions.ON_SPECIAL_FLOATS, expressions.APPROXIMATE]
    codes = [code for table in tables for _, code, _ in table]
    codes += [for_type(to, code) for _, code, _ in expressions.ON_HALVES for to in HALF_TYPES]
    path = tmp_path_factory.mktemp("expressions") / "expressions.cu"
    kernels = [KERNEL.format(number=number, code=code) for number, code in enumerate(codes)]
    path.write_text((HERE / "expressions.cuh").read_text() + "".join(kernels))

    def evaluate(instruction, code, inputs):
        function = functions(path)[f"expression_{codes.index(code)}"]
        assert re.search(instruction, "\n".join(function.lines)), "it compiles to something else"
        results = np.zeros(len(inputs), np.uint32)
        run(function, inputs, results, threads=len(inputs))
        return results

    return evaluate


def floats(dtype, *shape):
    """From a quarter to 200, so that no product is subnormal or too large. Many are ties."""
    random = np.random.default_rng(0)
    values = np.exp(random.uniform(np.log(0.25), np.log(200), (THREADS, 4, *shape)))
    values[::3] = np.ceil(values[::3] * 2) / 2
    return (values * random.choice([-1, 1], values.shape)).astype(dtype)


def exactly(values):
    return np.vectorize(Fraction, [object])(values.astype(float)).tolist()


def meanings(meaning, inputs):
    return np.array([meaning(a, b, c) % 2**32 for a, b, c, _ in inputs], np.uint32)


def without_minus_zero(bits):
    """A Fraction has only one zero."""
    return np.where(bits == 1 << 8 * bits.itemsize - 1, 0, bits)


@each_of(expressions.ON_INTEGERS)
def test_integers(evaluate, row):
    instruction, code, meaning = row
    edges = np.array([(*three, 0) for three in itertools.product(EDGES, repeat=3)], np.uint32)
    random = np.random.default_rng(0)
    anything = random.integers(-(2**31), 2**31, (THREADS, 4)) >> random.integers(
        32, size=(THREADS, 4)
    )
    for inputs in (edges, anything.astype(np.uint32)):
        results = evaluate(instruction, code, inputs)
        np.testing.assert_array_equal(results, meanings(meaning, inputs.tolist()))


@each_of(expressions.ON_FLOATS)
def test_floats(evaluate, row):
    instruction, code, meaning = row
    inputs = floats(FLOAT32)
    results, expected = evaluate(instruction, code, inputs), meanings(meaning, exactly(inputs))
    np.testing.assert_array_equal(without_minus_zero(results), without_minus_zero(expected))


@each_of(expressions.ON_SPECIAL_FLOATS)
def test_special_floats(evaluate, row):
    instruction, code, meaning = row
    values = [np.nan, np.inf, -np.inf, 0.0, -0.0, 2.0**-140, 1.0, -2.5, 2.0**40]
    pairs = list(itertools.product(values, repeat=2))
    results = evaluate(instruction, code, np.array([(a, b, 0, 0) for a, b in pairs], FLOAT32))
    assert results.tolist() == [meaning(a, b) % 2**32 for a, b in pairs]


@each_of(expressions.APPROXIMATE)
def test_approximate_functions(evaluate, row):
    instruction, code, meaning = row
    inputs = np.linspace(0.25, 4, 256, dtype=FLOAT32).reshape(-1, 4)
    results = evaluate(instruction, code, inputs).view(FLOAT32)
    np.testing.assert_allclose(results, list(map(meaning, inputs[:, 0])), rtol=1e-6, atol=1e-6)


def test_multiply_add_rounds_once(evaluate):
    """The exact result is just under a tie. By way of a double it would be the tie, and go up."""
    inputs = np.array([[1 + 2**-23, 1 - 2**-23, 2**24 + 2, 0]], FLOAT32)
    assert evaluate("FFMA", "fmaf(F(a), F(b), F(c))", inputs).view(FLOAT32) == 2**24 + 2


@each_of(expressions.ON_HALVES)
@pytest.mark.parametrize("letter", HALF_TYPES)
def test_halves(evaluate, row, letter):
    (instruction, code, meaning), dtype = row, HALF_TYPES[letter]
    inputs = floats(dtype, 2)
    results = evaluate(instruction, for_type(letter, code), inputs).view(np.uint16)
    each_half = exactly(inputs.swapaxes(1, 2).reshape(-1, 4))
    expected = [expressions.nearest(meaning(a, b, c), dtype) for a, b, c, _ in each_half]
    np.testing.assert_array_equal(without_minus_zero(results), expected)


@each_of(expressions.ON_PAIRS)
def test_pairs_of_halves(evaluate, row):
    instruction, code, meaning = row
    inputs = floats(FLOAT16, 2)
    results = evaluate(instruction, code, inputs)
    np.testing.assert_array_equal(results, meanings(meaning, exactly(inputs)))
