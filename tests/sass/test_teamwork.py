"""Instructions in which threads work together, each in a small real kernel."""

import re

import numpy as np
import pytest

from opwire_kernels.devices.cuda.kernel import struct
from tests.sass.memory import POISON
from tests.sass.small_kernels import HERE, functions, run

THREADS = 64
THREAD = np.arange(THREADS)
LANE = THREAD % 32


def kernel(name, *instructions):
    function = functions(HERE / "teamwork.cu")[name]
    listing = "\n".join(function.lines)
    assert [wanted for wanted in instructions if not re.search(wanted, listing)] == []
    return function


def words(*shape):
    return np.random.default_rng(shape).integers(2**32, size=shape, dtype=np.uint32)


def rows_of(function, count, *arguments):
    rows = np.zeros((count, THREADS), np.uint32)
    run(function, *arguments, rows)
    return rows


def test_reductions_votes_and_shuffles():
    data = words(THREADS)
    warps, bits = data.reshape(2, 32), 1 << np.arange(32)
    for_each_warp = [
        warps.sum(axis=1, dtype=np.uint32),
        warps.view(np.int32).max(axis=1),
        warps.min(axis=1),
        np.bitwise_xor.reduce(warps, axis=1),
        np.bitwise_and.reduce(warps | 0xFF, axis=1),
        (warps & 1) @ bits,
        [1, 0],
        [0, 1],
    ]
    expected = [
        *(np.repeat(values, 32) for values in for_each_warp),
        (warps[:, :, None] % 3 == warps[:, None] % 3).reshape(THREADS, 32) @ bits,
        data[THREAD // 8 * 8 + 3],
        data[np.where(LANE % 16 >= 2, THREAD - 2, THREAD)],
        data[np.where(LANE + 5 < 32, THREAD + 5, THREAD)],
        data[THREAD ^ 9],
    ]
    function = kernel("across_warps", "REDUX", "VOTE.ALL", "MATCH", "SHFL")
    np.testing.assert_array_equal(rows_of(function, len(expected), data), expected)


def test_each_block_counts_its_own_votes():
    votes = np.array([THREAD < 0, THREAD == 50, THREAD % 2, THREAD >= 0], np.uint32)
    results = np.zeros((4, THREADS, 3), np.uint32)
    run(kernel("vote_in_blocks", "BAR.RED"), votes, results, blocks=4)
    assert (results == [[[0, 0, 0]], [[1, 0, 1]], [[32, 0, 1]], [[64, 1, 1]]]).all()


def test_atomics_see_each_other():
    counters, sums = np.zeros(5, np.uint32), np.zeros(2, np.float32)
    function = kernel("take_tickets", "ATOMG.E.CAS", "ATOMS.CAST", "F32x2")
    *tickets, before_swap, before_exchange = rows_of(function, 4, counters, sums)
    for row in tickets:
        for counter in range(3):
            assert sorted(row[counter::3]) == list(range(counters[counter]))
    (winner,) = np.flatnonzero(before_swap == 0)
    assert set(before_swap) == {0, winner + 1} == {0, counters[3]}
    assert sorted([*before_exchange, counters[4]]) == list(range(THREADS + 1))
    assert sums.tolist() == [THREADS * THREAD.sum(), THREADS * THREADS]


def test_threads_look_up_different_constants_tensors_and_branches():
    data, other, table = words(THREADS), np.uint32(THREAD % 8), words(2, THREADS)[0]
    function = kernel("look_up", r"c\[0x3\]\[R", r"c\[0x0\]\[R", "BRX")
    branches = [other[1], data * data, other[2] + 5, data // other[3], data % other[4], data % 8]
    counts = [int(value).bit_count() for value in data]
    expected = [
        np.array([2, 3, 5, 7])[data % 4],
        table[data % THREADS],
        np.where(data & 1, data, other),
        np.choose(np.minimum(other, 6), [*branches, counts]),
    ]
    np.testing.assert_array_equal(rows_of(function, 4, data, other, struct(v=table)), expected)


def test_tensor_cores_multiply_what_ldmatrix_loads():
    def fragments(matrix):
        rows = range(0, len(matrix), 8)
        return [matrix[LANE // 4 + row, LANE % 4 * 2 + column] for row in rows for column in (0, 1)]

    data = words(24, 8)
    unsigned, signed = (data.view(dtype).astype(int) for dtype in (np.uint8, np.int8))
    expected = [
        *fragments(unsigned[:16] @ signed[16:].T),
        *fragments(signed[:16, :16] @ unsigned[16:, :16].T + 1),
        *fragments(np.minimum(signed[:8, :16] @ signed[16:, :16].T, 0) + 2**31 - 1),
    ]
    function = kernel("multiply_matrices", "LDSM", "IMMA.16832", "IMMA.16816", "IMMA.8816")
    np.testing.assert_array_equal(rows_of(function, 10, data).view(np.int32), expected)


def test_matrices_are_transposed():
    data = words(THREADS)
    rows = rows_of(kernel("transpose_matrices", "MOVM", "STSM", "LDSM.16.MT88"), 3, data)
    for matrices in rows.view(np.uint16).reshape(3, 2, 8, 8):
        np.testing.assert_array_equal(matrices.swapaxes(1, 2).ravel(), data.view(np.uint16))


def test_each_eight_lanes_say_where_one_matrix_is_stored():
    data, results = words(128), np.zeros(128, np.uint32)
    run(kernel("store_matrices", "STSM.16.M88.4"), data, results, threads=32)
    np.testing.assert_array_equal(results, data)


@pytest.mark.parametrize("waits_for_both", [True, False])
def test_an_asynchronous_copy_arrives_only_when_it_is_waited_for(waits_for_both):
    data = words(THREADS, 4)
    first, second = np.zeros(THREADS, np.uint32), np.zeros((THREADS, 16), np.uint8)
    run(kernel("copy_asynchronously", "LDGSTS.*ZFILL"), data, first, second, waits_for_both)
    np.testing.assert_array_equal(first, data[:, 0])
    copied = data.view(np.uint8) * (np.arange(16) < THREAD[:, None] % 17)
    np.testing.assert_array_equal(second, copied if waits_for_both else POISON)
