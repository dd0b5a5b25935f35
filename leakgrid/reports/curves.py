"""A figure against the queries spent on it."""

from collections.abc import Sequence

import numpy as np

from leakgrid.core.metric import Metric
from leakgrid.reports.blocks import Picture
from leakgrid.reports.boards import Entry, grouped
from leakgrid.reports.plots import DASHES, MARKERS, log_axis, panels, report_style, shared_legend, wrapped


@report_style()
def against_queries(metric: Metric, goal: float, groups: Sequence[Sequence[Entry]]) -> Picture | None:
    """A panel for each group of one target. The details hold the pairs (queries, figure) as COLUMN_curve."""
    if not groups:
        return None
    curve = f"{metric.column}_curve"
    defenses = list(dict.fromkeys(entry.defense for group in groups for entry in group))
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
            style, colour = MARKERS[attack % 5] + DASHES[attack % 4], f"C{defenses.index(entry.defense) % 10}"
            label = entry.defense if one_attack_each else f"{entry.defense}, {entry.attack}"
            axes.plot(*means.T, style, color=colour, markersize=2, label=label)
        axes.axhline(goal, color="0.6", linewidth=0.8)
        title = group[0].target + f", {group[0].attack}" * one_attack_each
        axes.set(title=wrapped(title), xlabel="Queries", ylabel=metric.title)
        axes.set_ylim(max(metric.least, -0.2), 1)
        log_axis(axes, "x")
    shared_legend(figure)
    return Picture.of(f"{metric.title} against queries", "Means over seeds.", figure).shareable()
