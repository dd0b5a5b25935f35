"""Texts as candidates. All attacks share one stored pass of the model over them, and one of its base."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from leakgrid.core.data import Rows
from leakgrid.core.notice import Notice
from leakgrid.games.membership.attack import MembershipAttack, MembershipChallenge
from leakgrid.games.membership.scoring import Guesses, run_attack
from leakgrid.language.model import LanguageModel
from leakgrid.language.oracle import LanguageOracle
from leakgrid.language.scores import TokenScores

NEEDS_TEXTS = Notice(
    "no texts", "it needs texts: give --members and --non-members", options=["--members", "--non-members"]
)


def play_on_texts(
    attack: MembershipAttack,
    model: LanguageModel,
    own: TokenScores | None,
    base: TokenScores | None,
    members: Tensor,
) -> Guesses:
    """The candidates' inputs are handles drawn by lot, since their order in the files gives them away."""
    assert own is not None
    places, order = torch.randperm(len(own)), torch.randperm(len(own))
    stored = replace(own, base=None if base is None else base.log_probs)[places]
    candidates = Rows(places.argsort()[order], torch.zeros(len(own), 1, dtype=torch.long))
    oracle = partial(LanguageOracle, model, candidates=stored)
    return run_attack(attack, oracle, MembershipChallenge(candidates, texts=True), order, members)
