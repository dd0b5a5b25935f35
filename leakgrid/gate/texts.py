"""Faults in the texts of a language model's audit, found without the model."""

import re
import zlib
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from scipy import sparse

from leakgrid.core.notice import Notice
from leakgrid.games.membership.limits import TOLD_APART
from leakgrid.stats.intervals import Interval
from leakgrid.stats.roc import Roc
from leakgrid.training.ridge import solve_ridge
from leakgrid.utils.seeds import derive

FEWEST, MOST = 10, 1500
"""Texts of each side."""
FOLDS, RIDGE, BUCKETS, MOST_CHARACTERS = 5, 1.0, 2**22, 20_000
DIFFERENT = 0.52
"""The blind AUC that must surely be passed. Chance alone then flags about one honest split in a hundred."""
SHINGLE, COPIED, MOST_COPIES = 8, 0.9, 0.02


def blind_auc(texts: Sequence[str], members: np.ndarray, seed: int) -> Interval | None:
    """The blind baseline (Das et al., 2024): a cross-validated ridge regression on counts of words."""
    draws = np.random.default_rng(derive(seed, "blind"))
    sides = [draws.permutation(np.flatnonzero(side))[:MOST] for side in (members, ~members)]
    if min(map(len, sides)) < FEWEST:
        return None
    rows, folds = np.concatenate(sides), np.concatenate([np.arange(len(side)) % FOLDS for side in sides])
    kernel, inside, scores = _kernel([texts[row] for row in rows]), members[rows], np.zeros(len(rows))
    for fold in range(FOLDS):
        known, graded = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        gram, wanted = kernel[np.ix_(known, known)], inside[known] - inside[known].mean()
        weights = solve_ridge(torch.from_numpy(gram), torch.from_numpy(wanted), RIDGE)
        scores[graded] = kernel[np.ix_(graded, known)] @ weights.numpy()
    return Roc(scores.round(9), inside).auc()


def told_apart(blind: Interval | None) -> Notice | None:
    if blind is None or blind.low <= DIFFERENT:
        return None
    return Notice(
        TOLD_APART,
        "the texts alone tell members from non-members (blind AUC {auc:.2f}), so the attacks measure that "
        "difference too and the model is not to blame for it; split one collection of texts at random",
        auc=blind.value,
    )


def copies(texts: Sequence[str], members: np.ndarray) -> Notice | None:
    """Non-members that were trained on after all, whole or as a part of a longer text."""
    drawn = np.random.default_rng(0).permutation(np.flatnonzero(~members))[:MOST]
    others = [_shingles(texts[row]) for row in drawn]
    # What many different texts share is a template, and says nothing of copying.
    counts = Counter(shingle for text in set(others) for shingle in text)
    own = [{shingle for shingle in text if counts[shingle] <= 2} for text in others]
    sought, seen = set().union(*own), set[int]()
    for row in np.flatnonzero(members).tolist():
        seen |= sought & _shingles(texts[row])
    share = np.mean([bool(text) and len(text & seen) >= COPIED * len(text) for text in own])
    wording = "{share:.0%} of the non-members are among the members too, which hides a leak; remove them"
    return None if share <= MOST_COPIES else Notice("overlap", wording, share=share)


def _shingles(text: str) -> frozenset[int]:
    words = text.lower().split()
    return frozenset(hash(tuple(words[at : at + SHINGLE])) for at in range(max(1, len(words) - SHINGLE + 1)))


def _kernel(texts: Sequence[str]) -> np.ndarray:
    """Cosines of words and their pairs, weighed by rarity, beside a likeness of lengths and of characters."""
    found = []
    for text in texts:
        words = re.findall(r"\w+|[^\w ]| {2,}", text[:MOST_CHARACTERS])
        terms = {*words, *map(" ".join, pairwise(["", *words, ""])), *(f" {letter}" for letter in set(text))}
        found.append([zlib.crc32(term.encode()) % BUCKETS for term in terms])
    columns = np.unique(np.concatenate(found), return_inverse=True)[1]
    rarity = np.log(len(texts) / np.bincount(columns))[columns] ** 0.5
    counts = sparse.csr_array((rarity, columns, np.cumsum([0, *map(len, found)])))
    gram = (counts @ counts.T).toarray()
    norms, lengths = np.sqrt(gram.diagonal()) + 1e-9, np.log([len(text) + 1.0 for text in texts])
    lengths /= lengths.std() + 1e-9
    return gram / norms / norms[:, None] + 0.1 * np.exp(-((lengths - lengths[:, None]) ** 2) / 2)
