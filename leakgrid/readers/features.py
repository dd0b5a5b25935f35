"""Rows of any kind as flat numbers that a small model can take."""

import math

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from leakgrid.readers.arrays import channels_first
from leakgrid.readers.candidates import are_images
from leakgrid.readers.encoding import encode
from leakgrid.readers.examples import Inputs
from leakgrid.readers.sparse import folded, is_sparse

SIDE, MOST_VALUES = 32, 4096


def are_documents(inputs: Inputs) -> bool:
    return isinstance(inputs, np.ndarray) and inputs.ndim == 1 and inputs.dtype.kind not in "biuf"


def features_of(inputs: Inputs) -> Tensor:
    if are_images(inputs):
        images = channels_first(np.asarray(inputs))
        size = min(images.shape[2], SIDE), min(images.shape[3], SIDE)
        parts = (torch.tensor(images[n : n + 256], dtype=torch.float32) for n in range(0, len(images), 256))
        values = torch.cat([functional.adaptive_avg_pool2d(part, size) for part in parts]).flatten(1)
        return (values - values.mean(0)) / (2 * values.std() + 1e-12)
    if is_sparse(inputs):
        inputs = folded(inputs, MOST_VALUES)
    if isinstance(inputs, np.ndarray):
        flat = inputs.reshape(len(inputs), -1)
        inputs = pd.DataFrame(flat[:, :: math.ceil(flat.shape[1] / MOST_VALUES)]).infer_objects()
    return torch.from_numpy(np.hstack(encode(inputs, np.arange(len(inputs)))))
