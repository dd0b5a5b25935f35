"""Texts as candidates. All attacks share one stored pass of the model over them, and one of its base."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from leakgrid.core.data import Rows
from leakgrid.core.model import Model
from leakgrid.core.oracle import Oracle
from leakgrid.core.readings import Readings
from leakgrid.games.membership.attack import MembershipAttack, MembershipChallenge
from leakgrid.games.membership.scoring import Guesses, run_attack


@dataclass(eq=False)
class Recalled(Model):
    readings: Readings
    places: Tensor
    """The text that each handle stands for."""
    filters = ()

    @property
    def network(self) -> nn.Module:
        raise TypeError("a stored pass has no network")

    def probabilities(self, inputs: Tensor) -> Tensor:
        raise TypeError("a language model has no classes; call oracle.read")

    def recall(self, inputs: Tensor) -> Readings:
        return self.readings[self.places[inputs.cpu()]].only_scored()


def play_on_texts(
    attack: MembershipAttack, own: Readings | None, base: Readings | None, members: Tensor
) -> Guesses:
    """The candidates' inputs are handles drawn by lot, since their order in the files gives them away."""
    assert own is not None
    places, order = torch.randperm(len(own)), torch.randperm(len(own))
    model = Recalled(replace(own, base=None if base is None else base.log_probs), places)
    candidates = Rows(places.argsort()[order], torch.zeros(len(own), 1, dtype=torch.long))
    challenge = MembershipChallenge(candidates, texts=True)
    return run_attack(attack, lambda budget: Oracle(model, budget), challenge, order, members)
