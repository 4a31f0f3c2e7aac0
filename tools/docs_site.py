"""Hooks for MkDocs, so that the same Markdown works in the repository and as a site.

The README and CONTRIBUTING.md lie outside docs/, and pages link to source files. Each of those
becomes a page of the site. A link to a missing file is left as it is, and so fails the build.
"""

import os
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"

_TOP_PAGES = {ROOT / "README.md": "index.md", ROOT / "CONTRIBUTING.md": "contributing.md"}
_LINK = re.compile(r"(?<=\]\()(?!https?:)[^)#\s]+")


def on_config(config: Any) -> None:
    pages = sorted(f"operators/{page.name}" for page in DOCS.glob("operators/*.md"))
    for section in config.nav[1:]:
        for entry in next(iter(section.values())):
            if isinstance(entry, dict) and "Operators" in entry:
                entry["Operators"] = ["operators.md", *pages]


def on_files(files: Any, config: Any) -> None:
    pages = [*_TOP_PAGES, *DOCS.rglob("*.md")]
    linked = {_target(page, link) for page in pages for link in _LINK.findall(_text(page))}
    for path in sorted(linked | _TOP_PAGES.keys()):
        if path.exists() and not path.is_relative_to(DOCS):
            files.append(File.generated(config, _place(path), content=_as_markdown(path)))


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    place = page.file.src_uri
    if place.startswith("source/"):
        return markdown
    origin = next((path for path, top in _TOP_PAGES.items() if top == place), DOCS / place)

    def relink(link: re.Match[str]) -> str:
        target = _target(origin, link[0])
        return os.path.relpath(_place(target), Path(place).parent) if target.exists() else link[0]

    return _LINK.sub(relink, markdown)


def _target(page: Path, link: str) -> Path:
    return (page.parent / link).resolve()


def _place(path: Path) -> str:
    """Where a file of the repository is in the site."""
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    return _TOP_PAGES.get(path, f"source/{path.relative_to(ROOT).as_posix()}.md")


def _as_markdown(path: Path) -> str:
    if path in _TOP_PAGES:
        return _text(path)
    shown = sorted(path.glob("*.*")) if path.is_dir() else [path]
    return "\n".join(
        f"# `{file.relative_to(ROOT)}`\n\n````{file.suffix[1:]}\n{_text(file)}````\n"
        for file in shown
    )


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8")
