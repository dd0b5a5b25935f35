"""Set two attacks on the same rows against each other, row by row."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from leakgrid.core.data import Rows
from leakgrid.core.model import Model
from leakgrid.core.record import Record
from leakgrid.games.membership.attack import MembershipAttack
from leakgrid.games.membership.scoring import play
from leakgrid.reports.results import stored_tensors
from leakgrid.stats.intervals import Interval
from leakgrid.stats.roc import auc_difference

FEWEST_REFERENCES, MOST_ROWS = 8, 10_000


def repeats(
    attack: MembershipAttack,
    model: Model,
    rows: Rows,
    members: Tensor,
    references: list[Model],
    included: Tensor,
) -> float | None:
    """The rank correlation of the members' scores from either half of the references, as from two seeds."""
    if len(references) < FEWEST_REFERENCES:
        return None
    some, middle = torch.randperm(len(rows))[:MOST_ROWS], len(references) // 4 * 2
    halves = slice(middle), slice(middle, None)
    if any(included[half].all(0).double().mean() > 0.5 for half in halves):
        return None
    scores = [
        play(
            attack.unaltered(), model, rows[some], members[some], None, references[half], included[half, some]
        ).scores
        for half in halves
    ]
    found = pd.DataFrame(torch.stack(scores, 1)[members[some]].numpy()).corr("spearman").iloc[0, 1]
    return None if np.isnan(found) else float(found)


def paired_auc(first: Record, second: Record) -> Interval | None:
    """The first's AUC less the second's, if they are of the same rows. Their paths must be absolute."""
    people = {record.details["score"].get("people") for record in (first, second)}
    evidence, answers = (
        [stored_tensors(getattr(record, role)) for record in (first, second)]
        for role in ("evidence", "answers")
    )
    if len(people) > 1 or None in people or not all((*evidence, *answers)):
        return None
    if not torch.equal(answers[0]["rows"], answers[1]["rows"]):
        return None
    return auc_difference(evidence[0]["scores"], evidence[1]["scores"], answers[0]["members"])
