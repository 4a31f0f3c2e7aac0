"""Tells the user which extra to install, when the server's dependencies are missing."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def naming_the_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as missing:
        raise ModuleNotFoundError(
            f"the opwire server needs {missing.name}, which comes with an extra: "
            "install opwire[server], opwire[cuda12] or opwire[cuda13]",
            name=missing.name,
        ) from missing
