"""PATE's section: what the teachers said, what it cost, and how that compares with the papers."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from leakgrid.core.metric import Metric
from leakgrid.core.record import UNDEFENDED, Record
from leakgrid.reports.blocks import Picture, Row, Section, Table, Tone
from leakgrid.reports.boards import Entry, entries_of, grouped, paired_difference
from leakgrid.reports.plots import log_axis, panels, report_style, shared_legend, wrapped
from leakgrid.reports.results import Results

ACCURACY = Metric("accuracy", "Student accuracy", 2, percent=True)
ANSWERED = Metric("answered", "Answered", 0)

Settings = dict[str, Any]
_share = partial(Metric, decimals=1, percent=True)
DIAGNOSTICS = [
    _share("teacher_accuracy", "Teacher accuracy", meaning="The mean teacher's accuracy on the public rows."),
    _share("consensus", "Consensus"),
    Metric("questions", "Asked", 0, meaning="The public rows that the teachers were asked to label."),
    ANSWERED,
    _share(
        "label_accuracy", "Label accuracy", meaning="The share of the teachers' noisy answers that are right."
    ),
    Metric("epsilon_expected", "Expected ε"),
    Metric("epsilon_independent", "Data-independent ε"),
]
GAIN = Metric("accuracy", "Gain in accuracy", 2, percent=True)
MOST_PANELS = 12
COLOURS = {"confident-gnmax": "C0", "gnmax": "C1", "lnmax": "C2"}
MARKERS = "oXs^vDP<>*"


class TrainedCell(Entry):
    """A trained model, which counts once however many attacks and output defenses followed it."""

    @property
    def settings(self) -> Settings:
        return self.records[0].settings

    @property
    def training(self) -> Settings:
        return self.settings.get("training", {"name": self.defense})

    @property
    def is_student(self) -> bool:
        return self.training["name"] == "pate"

    @property
    def has_every_row(self) -> bool:
        """The other games choose the training rows themselves: membership keeps only half."""
        return self.records[0].game == "inversion"

    @property
    def task(self) -> str:
        """Equal for models that learnt from the same rows, which alone can be compared."""
        return self.target if self.has_every_row else f"{self.target}, {self.records[0].game} game"

    @property
    def epsilons(self) -> list[float]:
        return [record.guarantee.epsilon for record in self.finished if record.guarantee]

    def show_mean(self, metric: Metric) -> str:
        mean = self.mean(metric.column)
        return "n/a" if mean is None else metric.number(mean)


def _trained_models(records: Iterable[Record]) -> list[TrainedCell]:
    """Where there is a choice, the cell whose accuracy no output defense alters."""
    cells = [TrainedCell(**vars(entry)) for entry in entries_of(records) if entry.finished]
    return [
        min(group, key=lambda model: (bool(model.settings.get("outputs")), -len(model.finished)))
        for group in grouped(cells, lambda model: (model.task, repr(model.training))).values()
    ]


def section(results: Results) -> Section | None:
    models = _trained_models(results.records)
    students = [model for model in models if model.is_student]
    if not students:
        return None
    return Section.of(
        "PATE: teachers, answers and students",
        "Teachers vote on public inputs, and a student learns from their noisy answers. The figures about "
        "teachers are computed from private rows, and no ε covers them.",
        _beside_published(students),
        _claims(students),
        _accuracy_against_epsilon(models),
        _consensus(students),
        _answers(students),
    )


def _answers(students: Sequence[TrainedCell]) -> Table:
    rows = []
    for model in students:
        accuracy = f"Not ranked: {model.problem}" if model.problem else model.show(ACCURACY)
        cells = [model.task, model.defense, accuracy, model.epsilon, *map(model.show_mean, DIAGNOSTICS)]
        rows.append(Row(cells, "unsure" if model.problem else "plain"))
    return Table(
        "Questions and answers",
        "Consensus is the share of teachers in the largest camp, averaged over the public rows. ε is the "
        "greatest over the seeds, for the answers really given. Expected ε weighs each by its chance of "
        "passing the check, and is data-dependent and not sanitised. Data-independent ε charges every "
        "question asked in full.",
        ["Target", "Defense", ACCURACY.title, "ε", *(metric.title for metric in DIAGNOSTICS)],
        rows,
        figures=DIAGNOSTICS,
    )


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
PAPERS_DATA = {"name": "mnist", "public_rows": 9000, "private_rows": None, "mislabelled": 0, "imbalance": 1}


def _beside_published(students: Sequence[TrainedCell]) -> Table:
    usable = [model for model in students if model.has_every_row and not model.problem]
    comparable = [model for model in usable if PAPERS_DATA.items() <= model.settings["data"].items()]
    rows = []
    for paper in PUBLISHED:
        if ours := [model for model in comparable if _follows(model, paper)]:
            title = f"{paper.source}: {paper.aggregator}, {paper.asked:,} questions"
            figures = f"{paper.answered:,}", f"{paper.epsilon} (data-dependent, not sanitised)"
            rows.append(Row([title, *figures, f"{paper.accuracy:.1%}", "", ""], "control"))
            rows += [_against(model, paper) for model in ours]
    note = (
        "MNIST, with 9,000 test digits public and the other 1,000 for evaluation, so one digit is 0.1%. "
        "A seed wins with a higher accuracy at an ε no greater."
    )
    header = ["Run", "Answered", "ε", ACCURACY.title, "Range over seeds", "Seeds that win"]
    return Table("Beside the published figures", note, header, rows)


def _follows(model: TrainedCell, paper: Published) -> bool:
    """Held to the paper's epsilon, or to its aggregator and its number of questions."""
    ours = model.training["aggregator"], model.mean("questions")
    return ours == (paper.aggregator, paper.asked) or model.training["epsilon"] == paper.epsilon


def _against(model: TrainedCell, paper: Published) -> Row:
    accuracies = list(model.by_seed("accuracy").values())
    pairs = zip(accuracies, model.epsilons, strict=True)
    wins = sum(accuracy > paper.accuracy + 1e-9 and epsilon <= paper.epsilon for accuracy, epsilon in pairs)
    name = f"{model.settings['target']['name']}, {model.defense}"
    figures = model.show_mean(ANSWERED), model.epsilon, model.show(ACCURACY)
    spread = f"{min(accuracies):.1%} to {max(accuracies):.1%}"
    return Row([name, *figures, spread, f"{wins} of {len(accuracies)}"])


class Claim(NamedTuple):
    """Tested on each pair of models that `favours` picks, if they differ in nothing but `varied`."""

    text: str
    varied: Sequence[str]
    favours: Callable[[Settings, Settings], bool]

    def held_fixed(self, model: TrainedCell) -> tuple[str, str]:
        return model.task, repr({k: v for k, v in model.training.items() if k not in self.varied})


def _aggregators(better: str, worse: str) -> Callable[[Settings, Settings], bool]:
    return lambda a, b: (a["aggregator"], b["aggregator"]) == (better, worse) and a["epsilon"] is not None


def _fewer_labels(a: Settings, b: Settings) -> bool:
    return a["student"] != b["student"] == "supervised" and 0 < (a["questions"] or 0) <= (b["questions"] or 0)


NOISE = ["aggregator", "threshold", "sigma1", "sigma2", "scale"]
CLAIMS = [
    Claim("Gaussian noise beats Laplace", NOISE, _aggregators("gnmax", "lnmax")),
    Claim("The consensus check buys accuracy", NOISE, _aggregators("confident-gnmax", "gnmax")),
    Claim("Semi-supervised students need fewer labels", ["student", "questions"], _fewer_labels),
]


def _claims(students: Sequence[TrainedCell]) -> Table:
    rows = [
        _test(claim, first, second)
        for claim in CLAIMS
        for alike in grouped(students, claim.held_fixed).values()
        for first, second in permutations(alike, 2)
        if claim.favours(first.training, second.training)
    ]
    note = (
        "Each row compares two cells that differ in nothing else, seed by seed. Aggregators are given the "
        "same ε to spend. A claim is decided only if the 95% interval of the gain excludes zero. "
        "The paper makes the first claim for many classes."
    )
    header = ["Claim", "Target", "Should win", "Should lose", GAIN.title, "Verdict"]
    return Table("The claims of Scalable PATE", note, header, rows)


def _test(claim: Claim, first: TrainedCell, second: TrainedCell) -> Row:
    def describe(model: TrainedCell) -> str:
        name, accuracy = model.training[claim.varied[0]], model.show_mean(ACCURACY)
        return f"{name}: {accuracy} from {model.show_mean(ANSWERED)} labels at ε {model.epsilon}"

    gain = paired_difference(first, second, "accuracy")
    verdict: tuple[str, Tone] = "Inconclusive", "unsure"
    if problem := first.problem or second.problem:
        verdict = f"No verdict: {problem}", "unsure"
    elif gain and gain.low > 0:
        verdict = "Holds", "good"
    elif gain and gain.high < 0:
        verdict = "Does not hold", "bad"
    where = f"{first.task}, {first.finished[0].details['training']['classes']} classes"
    cells = [claim.text, where, describe(first), describe(second), GAIN.show(gain), verdict[0]]
    return Row(cells, verdict[1])


@report_style()
def _accuracy_against_epsilon(models: Sequence[TrainedCell]) -> Picture | None:
    from matplotlib.ticker import LogLocator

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
        # Ticks at 1, 2 and 5, and wide enough to hold one however close the points lie.
        log_axis(axes, "x")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        epsilons = [epsilon for model in private for epsilon in model.epsilons]
        axes.set_xlim(min(epsilons) / 1.6, max(epsilons) * 1.6)
        axes.set(title=wrapped(group[0].task), xlabel="ε", ylabel="Accuracy (%)")
    shared_legend(figure)
    note = (
        "Higher and further left is better. Hollow marks have an ε that is data-dependent and not sanitised, "
        "which is a weaker promise than DP-SGD's."
    )
    return Picture.of("Accuracy against ε", note, figure)


@report_style()
def _consensus(students: Sequence[TrainedCell]) -> Picture:
    tasks = list(grouped(students, lambda model: model.task).items())[:MOST_PANELS]
    figure, all_axes = panels(len(tasks), 4.0, 2.6)
    for axes, (task, group) in zip(all_axes, tasks, strict=True):
        for teachers, (model, *_) in grouped(group, _teachers).items():
            shares = np.mean([record.details["training"]["consensus"] for record in model.finished], axis=0)
            axes.stairs(100 * shares, np.linspace(0, 100, len(shares) + 1), label=teachers, linewidth=1.5)
        axes.set(title=wrapped(task), xlabel="Teachers in the largest camp (%)", ylabel="Public rows (%)")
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
