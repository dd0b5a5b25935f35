"""PATE's section: what the teachers said, what it cost, and how that compares with the papers."""

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from leakgrid.core.record import UNDEFENDED
from leakgrid.reports.blocks import Picture, Row, Section, Table, Tone
from leakgrid.reports.boards import Entry, entries_of, grouped, paired_difference
from leakgrid.reports.measures import Measure
from leakgrid.reports.plots import log_axis, panels, shared_legend
from leakgrid.reports.results import Results

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_TARGETS_DRAWN = 12
ACCURACY = Measure("accuracy", "Student accuracy", 2, percent=True)
ANSWERED = Measure("answered", "Answered", 0)
GAIN = Measure("accuracy", "Gain", 2, percent=True)
DIAGNOSTICS = [
    Measure("teacher_accuracy", "Teacher accuracy", 1, percent=True),
    Measure("consensus", "Consensus", 1, percent=True),
    Measure("questions", "Asked", 0),
    ANSWERED,
    Measure("label_accuracy", "Label accuracy", 1, percent=True),
    Measure("epsilon_expected", "Expected ε"),
    Measure("epsilon_independent", "Data-independent ε"),
]
COLOURS = {"confident-gnmax": "C0", "gnmax": "C1", "lnmax": "C2"}


class Published(NamedTuple):
    aggregator: str
    asked: int
    answered: int
    epsilon: float
    accuracy: float
    source: str


PUBLISHED = [
    Published("lnmax", 100, 100, 2.04, 0.980, "Papernot et al., 2017"),
    Published("lnmax", 1000, 1000, 8.03, 0.981, "Papernot et al., 2017"),
    Published("confident-gnmax", 640, 286, 1.97, 0.985, "Papernot et al., 2018"),
]
PUBLISHED_SPLIT = {
    "name": "mnist",
    "public_rows": 9000,
    "private_rows": None,
    "mislabelled": 0,
    "imbalance": 1,
}

Settings = dict[str, Any]


@dataclass(frozen=True)
class Claim:
    """Tested on each pair of cells that `favours` picks, if they differ in nothing but `varied`."""

    text: str
    varied: Sequence[str]
    favours: Callable[[Settings, Settings], bool]


def _aggregators(better: str, worse: str) -> Callable[[Settings, Settings], bool]:
    return lambda a, b: (a["aggregator"], b["aggregator"]) == (better, worse) and a["epsilon"] is not None


NOISE = ["aggregator", "threshold", "sigma1", "sigma2", "scale"]
CLAIMS = [
    Claim("With many classes, Gaussian noise beats Laplace", NOISE, _aggregators("gnmax", "lnmax")),
    Claim("The consensus check buys accuracy", NOISE, _aggregators("confident-gnmax", "gnmax")),
    Claim(
        "Semi-supervised students need fewer labels",
        ["student", "questions"],
        lambda a, b: (
            a["student"] != b["student"] == "supervised"
            and 0 < (a["questions"] or 0) <= (b["questions"] or 0)
        ),
    ),
]


def section(results: Results) -> Section | None:
    models = _models(results)
    students = [model for model in models if _training(model)["name"] == "pate"]
    if not students:
        return None
    blocks = [
        _answers(students),
        _curves(models),
        _consensus(students),
        _published(students),
        _claims(students),
    ]
    return Section(
        "PATE: teachers, answers and students",
        "Teachers vote on public inputs, and a student learns from their noisy answers. The figures about "
        "teachers are computed from private rows, and no ε covers them.",
        [block for block in blocks if block],
    )


def _models(results: Results) -> list[Entry]:
    """One entry per trained model: that of its first attack, if no output defense alters its accuracy."""
    entries = [entry for entry in entries_of(results.records) if entry.finished]
    by_model = grouped(entries, lambda entry: (entry.target, repr(_training(entry))))
    return [min(group, key=lambda e: (_is_filtered(e), -len(e.finished))) for group in by_model.values()]


def _training(entry: Entry) -> Settings:
    return entry.records[0].settings.get("training", {"name": entry.defense})


def _is_filtered(entry: Entry) -> bool:
    return bool(entry.records[0].settings.get("outputs"))


def _epsilons(entry: Entry) -> list[float]:
    return [record.guarantee.epsilon for record in entry.finished if record.guarantee]


def _mean(entry: Entry, measure: Measure) -> str:
    mean = entry.mean(measure.column)
    return "n/a" if mean is None else measure.number(mean)


def _answers(students: Sequence[Entry]) -> Table:
    rows = []
    for entry in students:
        accuracy = f"Not ranked: {entry.problem}" if entry.problem else entry.show(ACCURACY)
        cells = [
            entry.target,
            entry.defense,
            accuracy,
            entry.epsilon,
            *(_mean(entry, m) for m in DIAGNOSTICS),
        ]
        rows.append(Row(cells, "unsure" if entry.problem else "plain"))
    return Table(
        "Questions and answers",
        "Consensus is the share of teachers in the largest camp, averaged over the public rows. ε is the "
        "greatest over the seeds, for the answers really given. Expected ε weighs each by its chance of "
        "passing the check, and is data-dependent and not sanitised. Data-independent ε charges every "
        "question asked in full.",
        ["Target", "Defense", ACCURACY.title, "ε", *(measure.title for measure in DIAGNOSTICS)],
        rows,
    )


def _curves(models: Sequence[Entry]) -> Picture | None:
    usable = grouped((model for model in models if not model.problem), lambda model: model.target)
    targets = [group for group in usable.values() if any(_training(m)["name"] == "pate" for m in group)]
    if not targets:
        return None
    figure, all_axes = panels(len(targets := targets[:MOST_TARGETS_DRAWN]), 4.0, 3.6)
    methods = list(dict.fromkeys(_method(m) for group in targets for m in group if _epsilons(m)))
    for axes, group in zip(all_axes, targets, strict=True):
        private = [model for model in group if _epsilons(model)]
        for (aggregator, method), series in grouped(private, lambda m: (_aggregator(m), _method(m))).items():
            _draw_series(axes, series, aggregator, method, "oXs^vDP<>*"[methods.index(method) % 10])
        for model in group:
            if model.defense == UNDEFENDED:
                axes.axhline(
                    100 * (model.mean("accuracy") or 0), color="0.4", linestyle="--", label="undefended"
                )
        _epsilon_axis(axes, [epsilon for model in private for epsilon in _epsilons(model)])
        axes.set(title=_title(group[0].target), xlabel="ε", ylabel="Accuracy (%)")
    shared_legend(figure)
    note = (
        "Higher and further left is better. Hollow marks have an ε that is data-dependent and not sanitised."
    )
    return Picture.of("Accuracy against ε", note, figure)


def _epsilon_axis(axes: "Axes", epsilons: Sequence[float]) -> None:
    """Ticks at 1, 2 and 5, and wide enough to hold one however close the points lie."""
    from matplotlib.ticker import LogLocator

    log_axis(axes, "x")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.set_xlim(min(epsilons) / 1.6, max(epsilons) * 1.6)


def _title(target: str) -> str:
    return textwrap.fill(target, 40)


def _aggregator(model: Entry) -> str:
    return str(_training(model).get("aggregator", _training(model)["name"]))


def _method(model: Entry) -> str:
    """What must be equal for two points to lie on one curve."""
    given = _training(model)
    if given["name"] != "pate":
        return ""
    accounting = "" if given["accounting"] == "data-dependent" else f", {given['accounting']}"
    return f"{given['teacher']} teachers, {given['student']}{accounting}"


def _draw_series(axes: "Axes", series: Sequence[Entry], aggregator: str, method: str, marker: str) -> None:
    points = sorted((np.mean(_epsilons(model)), 100 * (model.mean("accuracy") or 0)) for model in series)
    axes.plot(
        *zip(*points, strict=True),
        marker=marker,
        color=COLOURS.get(aggregator, "black"),
        fillstyle="none" if _training(series[0]).get("accounting") == "data-dependent" else "full",
        linewidth=1,
        label=f"{aggregator}: {method}" if method else aggregator,
    )


def _consensus(students: Sequence[Entry]) -> Picture:
    by_target = list(grouped(students, lambda entry: entry.target).items())[:MOST_TARGETS_DRAWN]
    figure, all_axes = panels(len(by_target), 4.0, 2.6)
    for axes, (target, group) in zip(all_axes, by_target, strict=True):
        for label, (entry, *_) in grouped(
            group, lambda e: "{teachers} {teacher}".format(**_training(e))
        ).items():
            shares = np.mean([record.details["training"]["consensus"] for record in entry.finished], axis=0)
            axes.stairs(100 * shares, np.linspace(0, 100, len(shares) + 1), label=f"{label} teachers", lw=1.5)
        axes.set(title=_title(target), xlabel="Teachers in the largest camp (%)")
        axes.set(ylabel="Public rows (%)")
        axes.legend(frameon=False)
    return Picture.of("Teachers' consensus", "The more teachers agree, the less an answer costs.", figure)


def _published(students: Sequence[Entry]) -> Table | None:
    comparable = [e for e in students if PUBLISHED_SPLIT.items() <= e.records[0].settings["data"].items()]
    rows = []
    for paper in PUBLISHED:
        ours = [entry for entry in comparable if _follows(entry, paper)]
        if ours:
            title = f"{paper.source}: {paper.aggregator}, {paper.asked:,} questions"
            figures = f"{paper.answered:,}", f"{paper.epsilon} (data-dependent, not sanitised)"
            rows.append(Row([title, *figures, f"{paper.accuracy:.1%}", "", ""], "control"))
        for entry in ours:
            accuracies = list(entry.by_seed("accuracy").values())
            pairs = zip(accuracies, _epsilons(entry), strict=True)
            wins = sum(
                accuracy > paper.accuracy + 1e-9 and epsilon <= paper.epsilon for accuracy, epsilon in pairs
            )
            spread = f"{min(accuracies):.1%} to {max(accuracies):.1%}"
            cells = [_mean(entry, ANSWERED), entry.epsilon, entry.show(ACCURACY), spread]
            name = f"{entry.records[0].settings['target']['name']}, {entry.defense}"
            rows.append(Row([name, *cells, f"{wins} of {len(accuracies)}"]))
    note = (
        "MNIST, with 9,000 test digits public and the other 1,000 for evaluation, so one digit is 0.1%. "
        "A seed wins with a higher accuracy at an ε no greater."
    )
    header = ["Run", "Answered", "ε", ACCURACY.title, "Range over seeds", "Seeds that win"]
    return Table("Beside the published figures", note, header, rows) if rows else None


def _follows(entry: Entry, paper: Published) -> bool:
    """The paper's aggregator, held to its number of questions or to its epsilon."""
    same_limit = entry.mean("questions") == paper.asked or _training(entry)["epsilon"] == paper.epsilon
    return _aggregator(entry) == paper.aggregator and same_limit and not entry.problem


def _claims(students: Sequence[Entry]) -> Table | None:
    rows = []
    for claim in CLAIMS:
        for alike in grouped(students, lambda e, claim=claim: _held_fixed(e, claim)).values():  # type: ignore[misc]
            for first, second in permutations(alike, 2):
                if claim.favours(_training(first), _training(second)):
                    rows.append(_test(claim, first, second))
    note = (
        "Each row compares two cells that differ in nothing else, seed by seed. Aggregators are given the "
        "same ε to spend. A claim is decided only if the 95% interval of the gain excludes zero."
    )
    header = ["Claim", "Target", "Should win", "Should lose", "Gain in accuracy", "Verdict"]
    return Table("The claims of Scalable PATE", note, header, rows) if rows else None


def _held_fixed(entry: Entry, claim: Claim) -> tuple[str, str]:
    return entry.target, repr({k: v for k, v in _training(entry).items() if k not in claim.varied})


def _test(claim: Claim, first: Entry, second: Entry) -> Row:
    def describe(entry: Entry) -> str:
        name, accuracy = _training(entry)[claim.varied[0]], _mean(entry, ACCURACY)
        return f"{name}: {accuracy} from {_mean(entry, ANSWERED)} labels at ε {entry.epsilon}"

    gain = paired_difference(first, second, "accuracy")
    verdict: tuple[str, Tone] = "Inconclusive", "unsure"
    if problem := first.problem or second.problem:
        verdict = f"No verdict: {problem}", "unsure"
    elif gain and gain.low > 0:
        verdict = "Holds", "good"
    elif gain and gain.high < 0:
        verdict = "Does not hold", "bad"
    where = f"{first.target}, {first.finished[0].details['training']['classes']} classes"
    return Row(
        [claim.text, where, describe(first), describe(second), GAIN.show(gain), verdict[0]], verdict[1]
    )
