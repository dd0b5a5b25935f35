"""Accuracy against epsilon, and the teachers' consensus."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from leakgrid.core.record import UNDEFENDED
from leakgrid.defenses.pate.report.models import TrainedCell
from leakgrid.reports.blocks import Picture
from leakgrid.reports.boards import grouped
from leakgrid.reports.plots import log_axis, panels, report_style, shared_legend, wrapped

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_PANELS = 12
COLOURS = {"confident-gnmax": "C0", "gnmax": "C1", "lnmax": "C2"}
MARKERS = "oXs^vDP<>*"


@report_style()
def accuracy_against_epsilon(models: Sequence[TrainedCell]) -> Picture | None:
    usable = grouped((model for model in models if not model.problem), lambda model: model.task)
    tasks = [group for group in usable.values() if any(model.is_student for model in group)][:MOST_PANELS]
    if not tasks:
        return None
    figure, all_axes = panels(len(tasks), 4.0, 3.6)
    methods = list(dict.fromkeys(_method(model) for group in tasks for model in group if model.epsilons))
    for axes, group in zip(all_axes, tasks, strict=True):
        private = [model for model in group if model.epsilons]
        for (mechanism, method), series in grouped(private, lambda m: (_mechanism(m), _method(m))).items():
            axes.plot(
                *zip(*sorted((np.mean(model.epsilons), _percent(model)) for model in series), strict=True),
                marker=MARKERS[methods.index(method) % len(MARKERS)],
                color=COLOURS.get(mechanism, "black"),
                fillstyle="none" if series[0].training.get("accounting") == "data-dependent" else "full",
                linewidth=1,
                label=f"{mechanism}: {method}" if method else mechanism,
            )
        for model in group:
            if model.defense == UNDEFENDED:
                axes.axhline(_percent(model), color="0.4", linestyle="--", label="undefended")
        if baselines := [_percent(model) for model in group if model.training["name"] == "pate-baseline"]:
            axes.axhline(max(baselines), color="0.4", linestyle=":", label="PATE with no privacy")
        _epsilon_axis(axes, [epsilon for model in private for epsilon in model.epsilons])
        axes.set(title=wrapped(group[0].task), xlabel="ε", ylabel="Accuracy (%)")
    shared_legend(figure)
    note = (
        "Higher and further left is better. Hollow marks have an ε that is data-dependent and not sanitised, "
        "which is a weaker promise than DP-SGD's."
    )
    return Picture.of("Accuracy against ε", note, figure)


@report_style()
def consensus(students: Sequence[TrainedCell]) -> Picture:
    tasks = list(grouped(students, lambda model: model.task).items())[:MOST_PANELS]
    figure, all_axes = panels(len(tasks), 4.0, 2.6)
    for axes, (task, group) in zip(all_axes, tasks, strict=True):
        for teachers, (model, *_) in grouped(group, _teachers).items():
            shares = np.mean([record.details["training"]["consensus"] for record in model.finished], axis=0)
            axes.stairs(100 * shares, np.linspace(0, 100, len(shares) + 1), label=teachers, linewidth=1.5)
        axes.set(xlabel="Teachers in the largest camp (%)", ylabel="Public rows (%)")
        axes.set_title(wrapped(task))
        axes.legend(frameon=False)
    return Picture.of("Teachers' consensus", "The more teachers agree, the less an answer costs.", figure)


def _percent(model: TrainedCell) -> float:
    return 100 * model.mean_or_zero("accuracy")


def _mechanism(model: TrainedCell) -> str:
    return str(model.training.get("aggregator", model.training["name"]))


def _teachers(student: TrainedCell) -> str:
    return "{teachers} {teacher} teachers".format(**student.training)


def _method(model: TrainedCell) -> str:
    """What must be equal, besides the mechanism, for two points to lie on one curve."""
    if not model.is_student:
        return ""
    given = model.training
    accounting = "" if given["accounting"] == "data-dependent" else f", {given['accounting']}"
    return f"{_teachers(model)}, {given['student']}{accounting}"


def _epsilon_axis(axes: "Axes", epsilons: Sequence[float]) -> None:
    """Ticks at 1, 2 and 5, and wide enough to hold one however close the points lie."""
    from matplotlib.ticker import LogLocator

    log_axis(axes, "x")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.set_xlim(min(epsilons) / 1.6, max(epsilons) * 1.6)
