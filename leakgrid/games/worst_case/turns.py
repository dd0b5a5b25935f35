"""Each reference takes its turn as the target, which multiplies the guesses at no cost in training."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from leakgrid.core.data import Rows
from leakgrid.core.model import Model
from leakgrid.games.membership.attack import MembershipAttack
from leakgrid.games.membership.scoring import play
from leakgrid.utils.hashing import quick_hashes
from leakgrid.utils.seeds import seeded

FEWEST_FOR_TURNS = 4


def pairs_of(references: int) -> list[int]:
    """For each model that is attacked, its pair of references. The target, first, is in none."""
    return [-1, *(number // 2 for number in range(references) if references >= FEWEST_FOR_TURNS)]


def take_turns(
    attack: MembershipAttack, models: Sequence[Model], inside: Tensor, rows: Rows, population: Rows | None
) -> tuple[Tensor, int]:
    """Scores shaped (turns, rows), and the queries that the target got. It is the first of the models."""
    remembered, found = [_Remembered(model) for model in models], []
    features = rows.inputs.flatten(1) if attack.reads_features else None
    seed = int(torch.randint(2**31, ()))
    for turn, pair in enumerate(pairs_of(len(models) - 1)):
        # A reference's partner trained on exactly the other rows, and would give the answers away.
        helpers = [place for place in range(1, len(models)) if (place - 1) // 2 != pair]
        references = [remembered[place] for place in helpers], inside[helpers] if helpers else None
        for model in remembered:
            model.asked.clear()
        with seeded(seed):  # With the same draws, every turn asks each model the same questions.
            guesses = play(attack, remembered[turn], rows, inside[turn], population, *references, features)
        found.append(guesses)
    return torch.stack([guesses.scores for guesses in found]), found[0].queries


class _Remembered(Model):
    """Answers once for all turns. A repeat within a turn is a new question, since noise may differ."""

    def __init__(self, model: Model) -> None:
        self._model, self.filters = model, model.filters
        self._answers: dict[tuple[bytes, int], Tensor] = {}
        self.asked: Counter[bytes] = Counter()

    @property
    def network(self) -> nn.Module:
        return self._model.network

    def probabilities(self, inputs: Tensor) -> Tensor:
        return self._model.probabilities(inputs)

    def __call__(self, inputs: Tensor) -> Tensor:
        digest = quick_hashes(inputs).tobytes()
        self.asked[digest] += 1
        if (key := (digest, self.asked[digest])) not in self._answers:
            self._answers[key] = self._model(inputs)
        return self._answers[key].clone()
