"""A plain install has this package, but not what it imports."""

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
