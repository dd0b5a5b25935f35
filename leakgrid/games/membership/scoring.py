"""Let an attack score the candidates, showing it no more than it declared."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from leakgrid.core.data import Rows
from leakgrid.core.model import Model
from leakgrid.core.notice import Notice
from leakgrid.core.oracle import Oracle, limited
from leakgrid.games.game import Evidence
from leakgrid.games.membership.attack import MembershipAttack, MembershipChallenge
from leakgrid.language.model import LanguageModel
from leakgrid.language.oracle import LanguageOracle
from leakgrid.language.scores import TokenScores
from leakgrid.utils.subsets import numbered

NEEDS_TEXTS = Notice(
    "no texts", "it needs texts: give --members and --non-members", options=["--members", "--non-members"]
)


@dataclass(frozen=True, kw_only=True)
class Guesses(Evidence):
    scores: Tensor
    """One for each candidate, in the data's order."""


def play(
    attack: MembershipAttack,
    model: Model,
    candidates: Rows,
    members: Tensor,
    population: Rows | None = None,
    references: Sequence[Model] = (),
    included: Tensor | None = None,
    features: Tensor | None = None,
    persons: Tensor | None = None,
) -> Guesses:
    # Users' files list the members first, and even an honest attack breaks ties by position.
    order = torch.randperm(len(candidates))
    challenge = MembershipChallenge(
        candidates[order],
        population,
        [limited(reference, attack.access) for reference in references],
        None if included is None else included[:, order],
        features=None if features is None else features.cpu()[order],
        masked=model.masks_scores,
    )
    oracle = partial(Oracle, limited(model, attack.access))
    return _by_fold(attack, oracle, challenge, order, members, persons)


def play_on_texts(
    attack: MembershipAttack,
    model: LanguageModel,
    own: TokenScores | None,
    base: TokenScores | None,
    members: Tensor,
) -> Guesses:
    """From one stored pass of the model over the texts, and one of its base, which all attacks share."""
    assert own is not None
    # The candidates' inputs are handles drawn by lot, since their order in the files gives them away.
    places, order = torch.randperm(len(own)), torch.randperm(len(own))
    stored = replace(own, base=None if base is None else base.log_probs)[places]
    candidates = Rows(places.argsort()[order], torch.zeros(len(own), 1, dtype=torch.long))
    oracle = partial(LanguageOracle, model, candidates=stored)
    return _by_fold(attack, oracle, MembershipChallenge(candidates, texts=True), order, members)


def _by_fold(
    attack: MembershipAttack,
    new_oracle: Callable[[int], Any],
    challenge: MembershipChallenge,
    order: Tensor,
    members: Tensor,
    persons: Tensor | None = None,
) -> Guesses:
    """Once for each fold. `new_oracle` takes a budget, and the challenge has the candidates in `order`."""
    inside = members[order]
    folds = _folds(inside, None if persons is None else persons[order], attack.folds)
    scores, queries = torch.empty(len(order), dtype=torch.float64), 0
    for fold in range(attack.folds):
        graded = folds == fold
        known = torch.where(inside, 1, -1).where(~graded, 0) if attack.folds > 1 else None
        oracle = new_oracle(attack.budget(len(order), len(challenge.population or ())))
        found = attack.score(oracle, replace(challenge, known=known))
        if found.shape != (len(order),):
            raise ValueError(f"the attack must give one score per candidate, not {tuple(found.shape)}")
        if not found.isfinite().all():
            raise FloatingPointError("the attack scored a candidate as NaN or infinity")
        scores[order[graded]] = found.detach().double().cpu()[graded]
        oracle.verify()
        queries = max(queries, oracle.used)  # Every fold asks about the same rows.
    return Guesses(queries=queries, scores=scores)


def _folds(members: Tensor, persons: Tensor | None, count: int) -> Tensor:
    """Each side is dealt round the folds, so that the known rows' balance says nothing of the others."""
    if persons is None:
        return torch.where(members, members.cumsum(0), (~members).cumsum(0)) % count
    people, places = numbered(len(members), persons)
    places = torch.randperm(people)[places]
    return _folds(members.new_zeros(people).scatter_(0, places, members), None, count)[places]
