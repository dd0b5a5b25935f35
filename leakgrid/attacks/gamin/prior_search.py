"""The queries that choose the guided recipe's prior. They are asked once, and teach every surrogate."""

from dataclasses import dataclass

import torch
from torch import Tensor

from leakgrid.attacks.gamin.networks import PatchSurrogate
from leakgrid.attacks.gamin.replay_buffer import to_bytes
from leakgrid.attacks.gamin.training import distributions
from leakgrid.attacks.priors.choosing import budgets, choose, refine
from leakgrid.attacks.priors.kinds import KINDS
from leakgrid.attacks.priors.prior import Prior
from leakgrid.core.oracle import Oracle
from leakgrid.games.inversion.attack import InversionChallenge


@dataclass(frozen=True)
class SearchRound:
    """The priors that one round chose, and the queries that it made."""

    mixture: dict[Prior, float]
    images: Tensor
    """In bytes, as the surrogate sees them, and in the order of asking."""
    answers: Tensor


def search_priors(oracle: Oracle, challenge: InversionChallenge, needed: int) -> list[SearchRound]:
    """The first choice, and if the budget allows the refined one. `needed` queries are left unspent."""
    surrogate = PatchSurrogate(challenge.shape, challenge.classes, 1, challenge.device, torch.float32)
    seen = [torch.empty(0, *surrogate.shape, dtype=torch.uint8, device=challenge.device)]
    answered = [torch.empty(0, challenge.classes, device=challenge.device)]

    def ask(images: Tensor) -> Tensor:
        scores = oracle(images).to(images)
        seen.append(to_bytes(surrogate.shrink(images[None])[0]))
        answered.append(distributions(scores))
        return scores

    to_choose, to_refine = budgets(oracle.remaining, challenge.classes, needed)
    choices = [choose(ask, challenge, KINDS, to_choose)]
    if to_refine:
        choices.append(refine(ask, challenge, choices[0], to_refine))
    images, answers = (torch.cat(parts).split([to_choose, to_refine]) for parts in (seen, answered))
    return [SearchRound(choice.mixture, images[at], answers[at]) for at, choice in enumerate(choices)]
