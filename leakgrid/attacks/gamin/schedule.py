"""How GAMIN spends its budget: first on the choice of a prior, and then on steps."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from leakgrid.attacks.gamin.networks import PatchSurrogate
from leakgrid.attacks.gamin.training import BATCH, QUERIES_PER_STEP, distributions, to_bytes
from leakgrid.attacks.priors.choosing import REFINE_AT, budgets, choose, refine
from leakgrid.attacks.priors.pictures import KINDS, Prior
from leakgrid.core.oracle import Oracle
from leakgrid.games.inversion.attack import InversionChallenge, checkpoints

MOST_COPIES = 12


@dataclass(frozen=True)
class SearchRound:
    """The priors that one round chose, and the queries that it made."""

    mixture: dict[Prior, float]
    images: Tensor
    """In bytes, as the surrogate sees them, and in the order of asking."""
    answers: Tensor


def search_priors(oracle: Oracle, challenge: InversionChallenge, needed: int) -> list[SearchRound]:
    """Choose the guided recipe's prior, and refine it if the budget allows. `needed` queries are left.

    These queries are asked once, and teach every surrogate.
    """
    surrogate = PatchSurrogate(challenge.shape, challenge.classes, 1, challenge.device, torch.float32)
    seen = [torch.empty(0, *surrogate.small_shape, dtype=torch.uint8, device=challenge.device)]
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


class Schedule:
    """Queries count as if all members stepped together, and each search were made when it is learnt from."""

    def __init__(self, oracle: Oracle, members: int, searches: Sequence[SearchRound]) -> None:
        share, sizes = oracle.remaining // members, [len(search.images) for search in searches]
        self.members, per_step = members, QUERIES_PER_STEP * members
        self.fidelity_rows = min(max(share // 100, BATCH), 1024)
        """Of each member."""
        self.steps = (share - self.fidelity_rows) // QUERIES_PER_STEP
        self.wasted = oracle.used - sum(sizes)
        """Queries lost to a start that ran out of memory."""
        # Just at a read-out, so that those before it show the first choice at its best.
        second = int(REFINE_AT * (sum(sizes) + self.steps * per_step) - sum(sizes[:1])) // per_step
        self.searches = dict(zip((0, min(max(second, 1), self.steps - 1)), searches, strict=False))
        """By the steps that come before each."""

    def spent(self, step: int) -> int:
        taught = sum(len(search.images) for start, search in self.searches.items() if start < step)
        return self.wasted + taught + step * QUERIES_PER_STEP * self.members

    def read_outs(self) -> list[int]:
        """The steps after which pictures are drawn: at each halving."""
        if not self.searches:
            return checkpoints(self.steps, earliest=8)
        return self._within(checkpoints(self.spent(self.steps), earliest=1))

    def copies(self) -> list[int]:
        """The steps after which the surrogate is copied. Where that is cheap, also between halvings."""
        between = [int(self.spent(step) / 2**0.5) for step in self.read_outs()] if self.searches else []
        return sorted({*self.read_outs(), *self._within(between)})[-MOST_COPIES:]

    def _within(self, budgets: list[int]) -> list[int]:
        """The last step that each budget pays for, if any."""
        return sorted({bisect_right(range(1, self.steps + 1), b, key=self.spent) for b in budgets} - {0})
