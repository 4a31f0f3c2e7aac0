"""Byte counts, as messages and reports show them."""

_UNITS = ("KiB", "MiB", "GiB", "TiB", "PiB", "EiB")


def format_size(count: int) -> str:
    power = (count.bit_length() - 1) // 10
    if power < 1:
        return f"{count} B"
    if power > len(_UNITS):
        return f"over 2**{count.bit_length() - 1} B"
    return f"{count / 1024**power:.4g} {_UNITS[power - 1]}"
