"""One picture of a run: how far each row lies from each of its targets."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure as Picture

from benchmarks.report import Figure, Report, Target

_COLOURS = {"reached": "#0072b2", "missed": "#d55e00"}


def draw(report: Report, path: Path) -> None:
    targets = report.targets
    picture = Picture(figsize=(11, 1.8 + 0.36 * len(targets)), layout="constrained")
    axes = picture.subplots()
    for line, target in enumerate(targets):
        _draw_target(axes, line, target, report)
    labels = [f"{each.name}: {each.rule} {Figure(each.bound, each.unit)}" for each in targets]
    axes.set_yticks(range(len(targets)), labels)
    axes.set_ylim(len(targets) - 0.5, -0.5)
    axes.set_xscale("log", base=2)
    low, high = axes.get_xlim()
    axes.set_xlim(min(low, 0.45), max(high, 2.2))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.axvline(1, color="black", linewidth=1)
    axes.grid(axis="y", color="0.9")
    axes.set_axisbelow(True)
    axes.set_xlabel("margin: right of 1 is better than the target\ndots: rows; diamond: verdict")
    picture.suptitle(f"opwire on {report.facts.get('GPU') or report.facts['processor']}")
    picture.savefig(path, dpi=110)


def _draw_target(axes: Axes, line: int, target: Target, report: Report) -> None:
    scores, note = report.scores(target), report.verdict(target)
    colour = _COLOURS.get(note, "0.4")
    if scores:
        combined = target.combine(scores)
        margins = [target.margin(score) for score in scores]
        axes.scatter(margins, [line] * len(scores), s=20, color="0.4", alpha=0.5, linewidths=0)
        axes.scatter(target.margin(combined), line, s=55, color=colour, marker="D")
        note = f"{Figure(combined, target.unit)} {note}"
    axes.text(1.02, line, note, color=colour, va="center", transform=axes.get_yaxis_transform())
