"""The opwire server. `embedded` is its only public name; the rest is `opwire-server`."""

try:
    from opwire_server._embedded import embedded
except ModuleNotFoundError as missing:
    raise ModuleNotFoundError(
        f"the opwire server needs {missing.name}, which comes with an extra: "
        "install opwire[server], opwire[cuda12] or opwire[cuda13]",
        name=missing.name,
    ) from missing

__all__ = ["embedded"]
