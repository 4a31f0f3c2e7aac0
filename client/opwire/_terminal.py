"""Text for a terminal. Some comes from other clients, so control characters are escaped."""

from collections.abc import Iterable


def printable(text: str) -> str:
    """Spells out control characters, line breaks and invisible marks, as Python's strings do."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def table(rows: Iterable[Iterable[object]], indent: str = "  ") -> list[str]:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
