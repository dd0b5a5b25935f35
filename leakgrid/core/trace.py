"""What was recorded of a watched DP-SGD loop, and what the loop claims."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from leakgrid.core.component import Component
from leakgrid.core.stage import Artifact
from leakgrid.stats.gaussian import LEAST_DELTA

NOT_FINITE = "the gradients held NaN or infinity"


class LoopClaim(Component):
    epsilon: float = Field(gt=0, description="The claim for the whole run.")
    delta: float = Field(ge=LEAST_DELTA, lt=1, description="The claim's delta.")
    noise_multiplier: float = Field(description="As it was declared before the first step.")
    expected_rows: float = Field(description="The size of a batch, as the accountant was told.")
    faults: dict[str, str] = Field({}, description="By part, what the watcher saw go wrong.")
    unverified: dict[str, str] = Field({}, description="By part, what it could not vouch for.")


@dataclass(frozen=True)
class Trace:
    """Lengths are in declared clipping norms, before division by the batch size. Each array is by step,
    unless it says otherwise."""

    batches: np.ndarray
    """How many rows were in the gradient."""
    rates: np.ndarray
    """In proportion to the sampler's rate. NaN where the batch was not the sampler's."""
    multipliers: np.ndarray
    """The declared noise multiplier."""
    bounds: np.ndarray
    """The norm that the clipping was set to. Opacus keeps it apart from the one that scales the noise."""
    row_reach: np.ndarray
    """The longest term that a row added to the sum, as a share of the bound."""
    canary_reach: np.ndarray
    """The same of a canary."""
    largest: np.ndarray
    """The greatest norm of a row before clipping."""
    canaries: np.ndarray
    """How many were planted."""
    lengths: np.ndarray
    """By step and parameter, the length of the clipped sum."""
    along: np.ndarray
    """By step and parameter, the noisy gradient's length along that sum."""
    across: np.ndarray
    """By step and parameter, the sum of the squares of what is left."""
    freedom: np.ndarray
    """By step and parameter, its degrees of freedom. There are none where nothing was measured."""
    trials: np.ndarray
    """For each trial, its step."""
    samples: np.ndarray
    """Some values of what is left, always from the same places."""
    drawn: np.ndarray
    """The size of each batch that the loader gave."""
    uses: np.ndarray
    """For each row of the data, how often it was trained on. Sorted, so that it names no row."""
    mu: np.ndarray
    """One number: how far the most used row moved all the steps, in deviations of the declared noise."""
    copies: np.ndarray
    """One number: the most copies of one row in a step, or in the data."""

    def tensors(self) -> dict[str, Tensor]:
        return {name: torch.from_numpy(values) for name, values in vars(self).items()}

    @classmethod
    def of(cls, stored: Artifact) -> Self:
        return cls(*(stored.tensors[each.name].numpy() for each in fields(cls)))
