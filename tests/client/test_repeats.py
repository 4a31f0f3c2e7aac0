"""A repeated call reuses its program, and one that only looks the same does not."""

import numpy as np
import pytest

import opwire
from opwire import _repeats

X = np.arange(4, dtype=np.float32)


def test_a_repeated_call_records_nothing_and_takes_its_new_data(client, monkeypatch):
    client.pad(X, [(1, 0)])
    monkeypatch.delattr(_repeats, "Step")
    np.testing.assert_array_equal(client.pad(X[::-1], [(1, 0)]), [0, 3, 2, 1, 0])


def test_parameters_are_read_anew_when_they_change_in_place(client):
    widths = [[1, 0]]
    client.pad(X, widths)
    widths[0][0] = 2
    assert client.pad(X, widths).shape == (6,)


def test_values_that_are_equal_or_have_the_same_bytes_are_told_apart(client):
    for value in 0.0, -0.0, np.float32(1), np.float32(1).view(np.int32):
        padded = client.pad(X, [(1, 0)], value=value)
        assert padded[0].tobytes() == np.float32(value).tobytes()
    client.pad(X, [(1, 0)])
    with pytest.raises(opwire.InvalidArgument):
        client.pad(X, [(True, 0)])


def test_shapes_dtypes_and_options_are_told_apart(client):
    for x in X, X[:3], X.astype(">f4"), X.view(np.int32):
        np.testing.assert_array_equal(client.pad(x, [(0, 0)]), x)
    with pytest.raises(opwire.InvalidArgument, match="algorithm"):
        client.with_options(algorithm="none such").pad(X, [(0, 0)])


def test_an_input_that_is_given_twice_does_not_stand_for_two(client):
    for a, b in (X, X), (X[:], X[:]), (X, X + 1), (X, X):
        np.testing.assert_array_equal(client.add(a, b), a + b)


def test_a_freed_tensor_is_refused_in_a_repeated_call(client):
    with client.put(X) as stored:
        for _ in range(2):
            np.testing.assert_array_equal(client.pad(stored, [(0, 0)]), X)
    with pytest.raises(opwire.NotFound, match="was freed"):
        client.pad(stored, [(0, 0)])
