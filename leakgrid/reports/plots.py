"""What the report's figures share."""

import math
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor
from torch.nn import functional

from leakgrid.core.metric import Metric
from leakgrid.core.record import CONTROL
from leakgrid.reports.blocks import Picture
from leakgrid.reports.boards import Entry, grouped
from leakgrid.stats.intervals import Interval
from leakgrid.utils.images import stretch

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_PANELS_ACROSS = 3
TITLE_WIDTH = 44
MARKERS, DASHES = "osD^v", ("-", "--", ":", "-.")
COLOURS = [
    "#0173b2",
    "#de8f05",
    "#029e73",
    "#d55e00",
    "#cc78bc",
    "#ca9161",
    "#fbafe4",
    "#949494",
    "#ece133",
    "#56b4e9",
]
"""Seaborn's palette for colour-blind readers."""
_DEFENSES: ContextVar[Sequence[str]] = ContextVar("defenses", default=())


@contextmanager
def one_style_each(defenses: Iterable[str]) -> Iterator[None]:
    """Inside this, a defense keeps its colour and its marker in every plot."""
    token = _DEFENSES.set(list(dict.fromkeys(defenses)))
    try:
        yield
    finally:
        _DEFENSES.reset(token)


def style_of(defense: str) -> tuple[str, str]:
    """Its colour and its marker. Past the last colour, the colours come round again with other markers."""
    known = _DEFENSES.get()
    place = known.index(defense) if defense in known else len(known)
    return COLOURS[place % len(COLOURS)], MARKERS[(place + place // len(COLOURS)) % len(MARKERS)]


@contextmanager
def report_style() -> Iterator[None]:
    """Every figure is drawn inside this. Users' text must not be read as mathematics."""
    import matplotlib
    from cycler import cycler

    settings: Any = {
        "text.parse_math": False,
        "font.size": 9,
        "axes.titlesize": 9,
        "axes.prop_cycle": cycler(color=COLOURS),
        "axes.edgecolor": "0.8",
        "axes.axisbelow": True,
        "axes.grid": True,
        "grid.color": "0.92",
        "xtick.bottom": False,
        "ytick.left": False,
    }
    with matplotlib.rc_context(settings):
        yield


def panels(count: int, width: float = 3.6, height: float = 3.0) -> "tuple[Figure, list[Axes]]":
    from matplotlib.figure import Figure

    across = min(count, MOST_PANELS_ACROSS)
    down = -(-count // across)
    figure = Figure((width * across, height * down), layout="constrained")
    return figure, [figure.add_subplot(down, across, place + 1) for place in range(count)]


def wrapped(title: str) -> str:
    """To the width of one panel."""
    return textwrap.fill(title.replace(")/", ")/ "), TITLE_WIDTH).replace(")/ ", ")/")


def log_axis(axes: "Axes", which: str) -> None:
    """A logarithmic "x" or "y" axis with plain numbers, since mathematical text is switched off."""
    from matplotlib.ticker import NullFormatter, StrMethodFormatter

    axes.set(**{f"{which}scale": "log"})
    axis = getattr(axes, f"{which}axis")
    axis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    axis.set_minor_formatter(NullFormatter())


def shared_legend(figure: "Figure") -> None:
    """One legend beside the panels, with each label once."""
    handles: dict[str, Any] = {}
    for axes in figure.axes:
        handles |= {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    figure.legend(handles.values(), list(handles), loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def mosaic(axes: "Axes", images: Tensor, columns: Sequence[str], rows: Sequence[str]) -> None:
    """Draw (rows, columns, channels, height, width), each image stretched to full contrast."""
    framed = functional.pad((stretch(images) + 1) / 2, (1, 1, 1, 1), value=1.0)
    picture = framed.permute(0, 3, 1, 4, 2).flatten(0, 1).flatten(1, 2).clamp(0, 1)
    axes.imshow((picture if picture.shape[2] == 3 else picture.mean(2)).numpy(), cmap="gray", vmin=0, vmax=1)
    height, width = framed.shape[-2:]
    axes.set_xticks((np.arange(len(columns)) + 0.5) * width, [name[:9] for name in columns], fontsize=7)
    axes.set_yticks((np.arange(len(rows)) + 0.5) * height, rows, fontsize=7.5)
    axes.tick_params(labeltop=True, labelbottom=False, length=0)
    axes.grid(False)


def accuracy_and_leakage(
    axes: "Axes",
    target: str,
    metric: Metric,
    points: Mapping[str, tuple[float, Interval]],
    ringed: Sequence[str] = (),
) -> None:
    """`points` has each defense's accuracy and leakage. The control is a level line."""
    for defense, (accuracy, leakage) in points.items():
        if defense.partition(" + ")[0] == CONTROL:
            axes.axhline(leakage.value, color="0.4", linestyle="--", label=f"{defense} (control)")
            continue
        ends = max(leakage.low, metric.least), min(leakage.high, metric.most)
        error = [[abs(end - leakage.value)] for end in ends] if math.isfinite(leakage.high) else None
        colour, marker = style_of(defense)
        axes.errorbar(
            100 * accuracy, leakage.value, error, fmt=marker, color=colour, capsize=2, label=defense
        )
        if defense in ringed:
            axes.scatter(100 * accuracy, leakage.value, 200, facecolors="none", edgecolors="black", zorder=3)
    axes.set(title=wrapped(target), xlabel="Accuracy (%)", ylabel=metric.title)
    axes.ticklabel_format(useOffset=False)
    if metric.percent:
        axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:zg}%")
    left, right = axes.get_xlim()
    axes.set_xlim(left - 0.5, right + 0.5)  # Or a hundredth of a point would look like a gulf.


@report_style()
def against_queries(metric: Metric, goal: float, groups: Sequence[Sequence[Entry]]) -> Picture | None:
    """A panel for each group of one target. The details hold the pairs (queries, figure) as COLUMN_curve."""
    if not groups:
        return None
    curve = f"{metric.column}_curve"
    attacks = list(dict.fromkeys(entry.attack for group in groups for entry in group))
    one_attack_each = all(entry.attack == group[0].attack for group in groups for entry in group)
    figure, all_axes = panels(len(groups))
    for axes, group in zip(all_axes, groups, strict=True):
        for entry in group:
            points = [point for record in entry.finished for point in record.details["score"][curve]]
            by_queries = sorted(grouped(points, lambda point: point[0]).items())
            means = np.array([np.mean(found, axis=0) for _, found in by_queries])
            # A colour for each defense, and a dash and marker for each attack.
            attack = 0 if one_attack_each else attacks.index(entry.attack)
            colour, marker = style_of(entry.defense)
            style = (marker if one_attack_each else MARKERS[attack % 5]) + DASHES[attack % 4]
            label = entry.defense if one_attack_each else f"{entry.defense}, {entry.attack}"
            axes.plot(*means.T, style, color=colour, markersize=3, label=label)
        axes.axhline(goal, color="0.6", linewidth=0.8)
        title = group[0].target + f", {group[0].attack}" * one_attack_each
        axes.set(title=wrapped(title), xlabel="Queries", ylabel=metric.title)
        axes.set_ylim(max(metric.least, -0.2), 1)
        log_axis(axes, "x")
    shared_legend(figure)
    return Picture.of(f"{metric.title} against queries", "Means over seeds.", figure).shareable()
