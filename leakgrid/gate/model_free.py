"""Tell members from non-members by their rows alone. An attack that does no better has shown nothing."""

import numpy as np
import pandas as pd
import torch
from torch.nn import functional

from leakgrid.core.notice import Notice
from leakgrid.readers.arrays import channels_first, folded, is_sparse
from leakgrid.readers.candidates import are_images
from leakgrid.readers.encoding import encode
from leakgrid.readers.examples import Inputs
from leakgrid.stats.intervals import Interval
from leakgrid.stats.roc import Roc
from leakgrid.training.ridge import ridge_weights
from leakgrid.utils.seeds import derive

FEWEST, MOST = 10, 4000
"""Rows of each side."""
SIDE, MOST_VALUES, MOST_FEATURES = 8, 256, 1500
RIDGE = 0.3
DIFFERENT_IN_KIND = 0.55
"""The model-free AUC that must surely be passed. Honest splits of real data sets often differ a little."""


def model_free_auc(
    inputs: Inputs | None,
    labels: np.ndarray,
    members: np.ndarray,
    seed: int,
    persons: np.ndarray | None = None,
) -> Interval | None:
    """A ridge regression learns from half of each side, and is measured on the other half."""
    draws = np.random.default_rng(derive(seed, "model-free"))
    sides = [draws.permutation(np.flatnonzero(side))[:MOST] for side in (members, ~members)]
    rows = np.concatenate(sides)
    people = [np.arange(len(side)) if persons is None else pd.factorize(persons[side])[0] for side in sides]
    if min(side.max() + 1 for side in people) < FEWEST:
        return None
    learning = np.concatenate(people) % 2 == 0
    table = pd.DataFrame(index=range(len(rows))) if inputs is None else _table(inputs, rows)
    known_labels = pd.DataFrame(labels[rows].astype(str) if labels.ndim == 1 else labels[rows])
    table = pd.concat([table, known_labels], axis=1, ignore_index=True)
    features = np.hstack(encode(table, np.flatnonzero(learning))).astype(np.float64)
    # Magnitudes show a difference in spread, which a linear model of the values cannot.
    magnitudes = np.abs(features[:, (features < 0).any(0)])
    features = np.hstack([features, magnitudes])
    if features.shape[1] > MOST_FEATURES:
        features = features[:, draws.permutation(features.shape[1])[:MOST_FEATURES]]
    features = (features - features[learning].mean(0)) / (features[learning].std(0) + 0.1)

    known, inside = torch.from_numpy(features[learning]), members[rows]
    weights = ridge_weights(known, torch.from_numpy(inside[learning]).double(), RIDGE * len(known)).numpy()
    graded = None if persons is None else persons[rows][~learning]
    return Roc((features[~learning] @ weights).round(9), inside[~learning], graded).auc()


def unlike_in_kind(baseline: Interval | None) -> Notice | None:
    if baseline is None or baseline.low <= DIFFERENT_IN_KIND:
        return None
    return Notice(
        "different in kind",
        "members and non-members differ in kind: with no model at all, their rows are told apart with AUC "
        "{auc:.2f}, so the attacks measure that difference too; draw both from one population",
        auc=baseline.value,
    )


def _table(inputs: Inputs, rows: np.ndarray) -> pd.DataFrame:
    if isinstance(inputs, pd.DataFrame):
        table = inputs.iloc[rows].reset_index(drop=True)
    elif is_sparse(inputs):
        return pd.DataFrame(folded(inputs[rows], MOST_VALUES))
    elif inputs.dtype.kind not in "biuf":
        table = pd.DataFrame(inputs[rows].reshape(len(rows), -1)).infer_objects()
    else:
        return pd.DataFrame(_summary(inputs[rows]))
    text = table.select_dtypes(exclude=["number", "bool"]).astype(str)
    lengths = text.map(lambda cell: len(str(cell)))
    # A split by date is the commonest difference, and its sorted order shows one, as it does for identifiers.
    ranks = text.rank()
    gaps = table.loc[:, table.isna().any()].isna()
    return pd.concat([part for part in (table, lengths, ranks, gaps) if part.size], axis=1, ignore_index=True)


def _summary(values: np.ndarray) -> np.ndarray:
    """A few hundred values a row: coarse levels and textures of an image, or averages of a long row."""
    if are_images(values):
        images = torch.from_numpy(channels_first(values).astype(np.float32))
        parts = [images.mean(1, keepdim=True), images.diff(dim=-1).abs().mean(1, keepdim=True)]
        pooled = [functional.adaptive_avg_pool2d(part, SIDE).flatten(1) for part in parts]
        return torch.cat([*pooled, images.mean((2, 3)), images.std((2, 3))], 1).numpy()
    flat = torch.from_numpy(values.reshape(len(values), 1, -1).astype(np.float32))
    return functional.adaptive_avg_pool1d(flat, min(flat.shape[2], MOST_VALUES))[:, 0].numpy()
