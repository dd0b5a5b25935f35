"""Rows of noise that a model can memorise beside the real ones."""

import torch
from torch import Tensor

from leakgrid.core.data import Data

DEVIATIONS = 10
RIDGE = 0.01
MOST_FEATURES_WHITENED = 2048


def canary_inputs(data: Data, count: int, draws: torch.Generator) -> Tensor:
    """They are made from the public rows alone, so they tell nothing of the private ones."""
    if data.kind == "images":
        return 2.0 * torch.randint(2, (count, *data.shape), generator=draws) - 1
    noise = torch.randn(count, *data.shape, generator=draws, dtype=torch.float64)
    public = data.public.inputs.double()
    if len(public) < 2:
        return (DEVIATIONS * noise).float()
    # A column's unit is its range if it is an indicator, and else its deviation.
    deviations = public.std(0)
    units = torch.where(((public == 0) | (public == 1)).all(0) | (deviations == 0), 1.0, deviations)
    centre = public.mean(0)
    if noise.shape[1] <= MOST_FEATURES_WHITENED:
        noise = _where_rows_seldom_go(noise, (public - centre) / units)
    return (centre + DEVIATIONS * units * noise).float()


def _where_rows_seldom_go(noise: Tensor, centred: Tensor) -> Tensor:
    """There the real rows do not pull the weights back. Rare categories are such directions."""
    variances, directions = torch.linalg.eigh(centred.T @ centred / len(centred))
    weights = (variances.clamp(min=0) + RIDGE * variances.mean().clamp(min=1e-12)).rsqrt()
    # Symmetric, so that the result does not depend on which eigenvectors LAPACK picks.
    return noise @ (directions * weights / weights.square().mean().sqrt()) @ directions.T
