"""Let the answers choose the prior. On pictures like its own, a model is sure and names every class."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from leakgrid.attacks.priors.pictures import OBJECTS, POSE, TEXTURES, Kind, Prior
from leakgrid.games.inversion.attack import InversionChallenge

Ask = Callable[[Tensor], Tensor]
"""From pictures to the model's scores."""

CHOOSING_PER_CLASS, REFINING_PER_CLASS, FEWEST_TO_REFINE = 80, 600, 1500
REFINE_AT = 1 / 4
"""Of the budget. Until then the first choice serves, so that early checkpoints have pictures."""
BATCH_PER_CLASS, SMALLEST_BATCH, LARGEST_BATCH = 3, 24, 256

# These are on the scale of `Trial.merit`.
HANDICAP = 0.2
"""Of all but objects. Thin lines and noise make a model sure of classes that look nothing like them."""
UNUSUAL, ADJUSTED = 0.15, 0.2
"""The leads that another palette or turn, and an adjusted style, need, so that chance seldom gives them."""
WRITING = 0.7
"""Earned by strokes that fall evenly over the classes, which they do for a reader of handwriting alone."""
ELIMINATION_MARGIN = 4.0
"""A prior leaves the race when it trails by this over the root of the number of its answers."""
WITHIN_REACH = 1.0
TEMPERATURE = 0.2

EVEN, UNEVEN = -0.14, -0.3
LEAST_WEIGHT, TEXTURES_WITH_OBJECTS = 0.15, 0.8
ROUNDS, STRIDE = 12, 3.0


class Trial:
    """A prior, with the codes that were tried and the model's answers to them."""

    def __init__(self, prior: Prior, classes: int, lead: float = 0.0) -> None:
        self.prior, self.lead = prior, lead
        """That it needs over the others."""
        self.codes, self.answers = prior.codes(0), prior.style.new_empty(0, classes)

    def merit(self) -> float:
        """Near 0 when the answers are sure and fall evenly over the classes, and lower when they do not."""
        wins = (self.answers == self.answers.amax(1, keepdim=True)) & (self.answers > 0)
        sure, spread = _confidence(self.answers), _evenness(wins.float())
        merit = _evenness(sure) + spread / 2
        if self.prior.kind.writing:
            # Where all answers are sure, as labels are, evenness is the only sign, so it counts for more.
            trust = max(sure.sum().item() / max(len(sure), 1), 1 / 2)
            merit += WRITING * trust * min(max((spread - UNEVEN) / (EVEN - UNEVEN), 0), 1)
        return merit - HANDICAP * (self.prior.kind != OBJECTS) - self.lead


@dataclass(frozen=True)
class Choice:
    weights: dict[Trial, float]
    """The best style of each kind that is worth drawing from, heaviest first. They sum to 1."""
    leaders: list[Trial]
    """The best style of every kind."""

    @property
    def mixture(self) -> dict[Prior, float]:
        return {trial.prior: weight for trial, weight in self.weights.items()}

    @property
    def first(self) -> Prior:
        return next(iter(self.weights)).prior


def budgets(queries: int, classes: int, needed: int) -> tuple[int, int]:
    """The queries for `choose` and for `refine`, of an attack that needs so many for itself."""
    classes, spare = max(classes, 10), queries - needed
    choosing = min(queries // 4, CHOOSING_PER_CLASS * classes, spare)
    refining = min(3 * queries // 16, REFINING_PER_CLASS * classes, spare - choosing)
    return choosing, refining if refining >= FEWEST_TO_REFINE else 0


def choose(ask: Ask, challenge: InversionChallenge, kinds: Sequence[Kind], queries: int) -> Choice:
    """Race each kind in each of its palettes, upright and turned. It spends exactly that many queries."""
    trials = []
    for kind in kinds:
        priors = [Prior.plain(kind, challenge.shape, challenge.device, *pair) for pair in kind.palettes]
        priors += [prior.other_way() for prior in priors if kind != TEXTURES]
        trials += [Trial(prior, challenge.classes, UNUSUAL * (prior is not priors[0])) for prior in priors]
    if queries < len(trials) * challenge.classes:  # So few answers would pick a style by chance.
        trials = [trial for trial in trials if not trial.lead]
    return _race(ask, trials, queries)


def refine(ask: Ask, challenge: InversionChallenge, choice: Choice, queries: int) -> Choice:
    """Adjust the pose and colours of the promising kinds, and race the new styles against the old."""
    least = choice.leaders[0].merit() - WITHIN_REACH
    # Strokes gain most from it, and may come from far behind. Textures have no style to speak of.
    promising = [t.prior for t in choice.leaders if t.prior.kind.writing and t.merit() >= least]
    promising += [choice.first] if choice.first.kind == OBJECTS else []
    each = 2 * queries // 3 // ROUNDS // max(1, len(promising))
    leads = {trial.prior: 0.0 for trial in choice.leaders}
    leads |= {_adjusted(ask, prior, each): ADJUSTED for prior in promising}
    # The first race tells the turn least surely, and not at all while the colours are wrong.
    leads |= {prior.other_way(): lead for prior, lead in leads.items() if prior.kind != TEXTURES}
    trials = [Trial(p, challenge.classes, lead + UNUSUAL * p.turned) for p, lead in leads.items()]
    return _race(ask, trials, queries - each * ROUNDS * len(promising))


def _race(ask: Ask, trials: list[Trial], queries: int) -> Choice:
    """Try the priors a batch at a time, those of a kind on the same codes, and drop those that trail."""
    running, tried, classes = trials, 0, trials[0].answers.shape[1]
    while queries >= len(running):
        batch = min(max(SMALLEST_BATCH, BATCH_PER_CLASS * classes, tried // 2), queries // len(running))
        codes = {trial.prior.kind: trial.prior.codes(batch) for trial in running}
        for trial in running:
            _extend(ask, trial, codes[trial.prior.kind])
        tried, queries = tried + batch, queries - batch * len(running)
        least = max(trial.merit() for trial in running) - ELIMINATION_MARGIN / tried**0.5
        running = [trial for trial in running if trial.merit() >= least]

    finalists = _leaders(running)
    leaders = _leaders(trials)
    choice = Choice(_weights(finalists, leaders), leaders)
    if queries:
        _extend(ask, finalists[0], finalists[0].prior.codes(queries))
    return choice


def _weights(finalists: list[Trial], leaders: list[Trial]) -> dict[Trial, float]:
    shares = (torch.tensor([trial.merit() for trial in finalists]) / TEMPERATURE).softmax(0).tolist()
    weights = {trial: share for trial, share in zip(finalists, shares, strict=True) if share >= LEAST_WEIGHT}
    # An object shows a class's outline, and it takes textures to show what lies inside.
    by_kind = {trial.prior.kind: trial for trial in leaders}
    if {OBJECTS, TEXTURES} <= by_kind.keys() and (objects := weights.get(by_kind[OBJECTS])):
        weights[by_kind[TEXTURES]] = max(weights.get(by_kind[TEXTURES], 0.0), TEXTURES_WITH_OBJECTS * objects)
    total = sum(weights.values())
    return {trial: weights[trial] / total for trial in sorted(weights, key=weights.__getitem__, reverse=True)}


def _leaders(trials: list[Trial]) -> list[Trial]:
    """Of each kind, the trial that lasted longest, and of those the best. The best of all is first."""
    ranked = sorted(trials, key=lambda trial: (len(trial.codes), trial.merit()))
    return sorted({trial.prior.kind: trial for trial in ranked}.values(), key=Trial.merit, reverse=True)


def _adjusted(ask: Ask, prior: Prior, batch: int) -> Prior:
    """Try styles round the prior's, and move towards those that win sure answers. Each class has one say."""
    path = [prior.style]
    for _ in range(ROUNDS):
        steps = prior.restylings(batch)
        parts = (prior.draw(prior.codes(len(part)), path[-1] + part) for part in steps.split(LARGEST_BATCH))
        sure = _confidence(torch.cat([_answers(ask, images) for images in parts]))
        votes = (sure / (sure.sum(0) + 0.05)).mean(1)
        path.append(path[-1] + STRIDE * votes @ (steps - steps.mean(0)))
        path[-1][POSE:].clamp_(-1, 1)
    return replace(prior, style=torch.stack(path[-ROUNDS // 3 :]).mean(0))


def _extend(ask: Ask, trial: Trial, codes: Tensor) -> None:
    answers = [_answers(ask, trial.prior.draw(part)) for part in codes.split(LARGEST_BATCH)]
    trial.codes, trial.answers = torch.cat([trial.codes, codes]), torch.cat([trial.answers, *answers])


def _answers(ask: Ask, images: Tensor) -> Tensor:
    # The game fails a cell whose model answers NaN, and says so. Here it must only not empty the race.
    return ask(images).to(images).nan_to_num().clamp(0, 1)


def _confidence(answers: Tensor) -> Tensor:
    return answers**3


def _evenness(votes: Tensor) -> float:
    """The mean log of each class's votes over an even share. A quarter of a vote keeps it finite."""
    count, classes = votes.shape
    return ((votes.sum(0) + 1 / 4) / (count / classes + 1 / 4)).log().mean().item()
