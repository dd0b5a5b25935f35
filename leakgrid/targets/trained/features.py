"""A frozen backbone's features, found once for each row and kept on disk."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from leakgrid.core.data import IGNORED, Rows
from leakgrid.models.answer_cache import AnswerCache, row_keys
from leakgrid.models.outputs.answers import Answers
from leakgrid.targets.trained.backbones import Backbone
from leakgrid.utils.devices import repeatable
from leakgrid.utils.errors import InputError

ROWS_AT_ONCE, SAVE_SECONDS = 512, 60


@torch.no_grad()
def features_of(backbone: Backbone, splits: Sequence[Rows], folder: Path) -> list[Rows]:
    """Rows are known by their content, so any choice or order of them is served from the `folder`."""
    cache, found, saved = AnswerCache(folder), [], time.monotonic()
    device = backbone.model.device
    with tqdm(total=sum(map(len, splits)), desc="Features", unit="row", delay=2, leave=False) as progress:
        for rows in splits:
            keys = []
            for inputs in (part for batch in rows.batches() for part in batch.inputs.split(ROWS_AT_ONCE)):
                keys.append(_keys(inputs))
                if (lacking := ~cache.holds(keys[-1])).any():
                    with repeatable(device):
                        cache.add(keys[-1][lacking], Answers(_computed(backbone, inputs[lacking], device)))
                if time.monotonic() - saved > SAVE_SECONDS:
                    cache.save()
                    saved = time.monotonic()
                progress.update(len(inputs))
            cache.save()
            found.append(Rows(torch.from_numpy(cache.answers(np.concatenate(keys)).values), rows.labels))
    return found


def _keys(inputs: Tensor) -> np.ndarray:
    if inputs.is_floating_point():
        return row_keys(inputs.numpy())
    # Without the padding, whose width other rows decide.
    return row_keys(np.array([row[row != IGNORED].tobytes() for row in inputs.numpy()], object))


def _computed(backbone: Backbone, inputs: Tensor, device: torch.device) -> np.ndarray:
    batches = [(places, backbone(batch.to(device)).cpu()) for places, batch in backbone.batches(inputs)]
    places, values = map(torch.cat, zip(*batches, strict=True))
    if not values.isfinite().all():
        raise InputError("the checkpoint gives NaN or infinity as a feature; its weights are damaged")
    return values.new_empty(len(inputs), values.shape[1]).index_copy_(0, places, values).numpy()
