"""A client that calls until it is killed. It prints one word for each call."""

import pickle
import random
import sys
import time
from pathlib import Path

import numpy as np

import opwire
from tests.stress.ways import sharing_all_sizes


def check(client, generator, case):
    operator, arguments, tensors, expected, tolerance = case
    if generator.random() < 0.3:
        arguments = {
            name: client.put(value) if name in tensors and isinstance(value, np.ndarray) else value
            for name, value in arguments.items()
        }
    results = getattr(client, operator)(**arguments)
    results = results if isinstance(results, tuple) else (results,)
    return not any(map(tolerance.mismatch, results, expected))


def main(address, token, cases_file, seed, seconds):
    cases, generator = pickle.loads(Path(cases_file).read_bytes()), random.Random(seed)
    end = time.monotonic() + float(seconds)  # In case its parent is gone.
    with sharing_all_sizes(), opwire.Client(address, token, timeout=float(seconds)) as client:
        while time.monotonic() < end:
            try:
                word = "right" if check(client, generator, generator.choice(cases)) else "wrong"
            except opwire.Error as error:
                word = error.reason or type(error).__name__
            print(word, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
