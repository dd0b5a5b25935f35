"""Our students beside the figures and the claims of the two PATE papers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import NamedTuple

from leakgrid.core.metric import Metric
from leakgrid.defenses.pate.report.models import ACCURACY, ANSWERED, Settings, TrainedCell
from leakgrid.reports.blocks import Row, Table, Tone
from leakgrid.reports.boards import grouped, paired_difference

GAIN = Metric("accuracy", "Gain in accuracy", 2, percent=True)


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
PUBLISHED_DATA = {
    "name": "mnist",
    "public_rows": 9000,
    "private_rows": None,
    "mislabelled": 0,
    "imbalance": 1,
}


def beside_published(students: Sequence[TrainedCell]) -> Table:
    comparable = [
        model
        for model in students
        if model.has_every_row
        and PUBLISHED_DATA.items() <= model.settings["data"].items()
        and not model.problem
    ]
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
    same_questions = (
        model.training["aggregator"] == paper.aggregator and model.mean("questions") == paper.asked
    )
    return same_questions or model.training["epsilon"] == paper.epsilon


def _against(model: TrainedCell, paper: Published) -> Row:
    accuracies = list(model.by_seed("accuracy").values())
    pairs = zip(accuracies, model.epsilons, strict=True)
    wins = sum(accuracy > paper.accuracy + 1e-9 and epsilon <= paper.epsilon for accuracy, epsilon in pairs)
    name = f"{model.settings['target']['name']}, {model.defense}"
    figures = model.show_mean(ANSWERED), model.epsilon, model.show(ACCURACY)
    spread = f"{min(accuracies):.1%} to {max(accuracies):.1%}"
    return Row([name, *figures, spread, f"{wins} of {len(accuracies)}"])


@dataclass(frozen=True)
class Claim:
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


def claims(students: Sequence[TrainedCell]) -> Table:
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
