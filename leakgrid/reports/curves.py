"""A figure against the queries spent on it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from leakgrid.core.metric import Metric
from leakgrid.reports.blocks import Picture
from leakgrid.reports.boards import Entry, grouped
from leakgrid.reports.plots import log_axis, panels, report_style, shared_legend, wrapped


@report_style()
def against_queries(metric: Metric, goal: float, groups: Sequence[Sequence[Entry]]) -> Picture | None:
    """A panel for each group of one target. The details hold the pairs (queries, figure) as COLUMN_curve."""
    if not groups:
        return None
    curve = f"{metric.column}_curve"
    entries = [entry for group in groups for entry in group]
    one_attack_each = all(entry.attack == group[0].attack for group in groups for entry in group)
    figure, all_axes = panels(len(groups))
    for axes, group in zip(all_axes, groups, strict=True):
        for entry in group:
            points = [point for record in entry.finished for point in record.details["score"][curve]]
            by_queries = sorted(grouped(points, lambda point: point[0]).items())
            means = np.array([np.mean(found, axis=0) for _, found in by_queries])
            style = _line_style(entry, entries)
            axes.plot(*means.T, **style | (_by_defense(entry) if one_attack_each else {}))
        axes.axhline(goal, color="0.6", linewidth=0.8)
        title = group[0].target + f", {group[0].attack}" * one_attack_each
        axes.set(title=wrapped(title), xlabel="Queries", ylabel=metric.title)
        axes.set_ylim(max(metric.least, -0.2), 1)
        log_axis(axes, "x")
    shared_legend(figure)
    return Picture.of(f"{metric.title} against queries", "Means over seeds.", figure).shareable()


def _by_defense(entry: Entry) -> dict[str, Any]:
    return {"linestyle": "-", "marker": "o", "label": entry.defense}


def _line_style(entry: Entry, among: Sequence[Entry]) -> dict[str, Any]:
    """A colour for each defense, and a dash and marker for each attack."""
    defense = list(dict.fromkeys(other.defense for other in among)).index(entry.defense)
    attack = list(dict.fromkeys(other.attack for other in among)).index(entry.attack)
    return {
        "color": f"C{defense % 10}",
        "linestyle": ["-", "--", ":", "-."][attack % 4],
        "marker": "osD^v"[attack % 5],
        "markersize": 2,
        "label": f"{entry.defense}, {entry.attack}",
    }
