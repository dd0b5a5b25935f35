"""The scale on which a regressor's errors are alike from row to row.

Prices and counts have errors that grow with the value, and on their own scale a few large rows drown what
a model memorised of the others. The scale here is linear below a threshold, and logarithmic above it.
"""

import torch
from torch import Tensor

SHARES = 0.01, 0.1, 0.3, 0.6, 0.9
"""Thresholds to try, as quantiles of the targets' sizes, beside one that leaves the scale linear."""
MOST_ROWS = 20_000


def fit_error_scale(values: Tensor, targets: Tensor) -> Tensor:
    """For each output, the threshold under which one Laplace distribution fits its errors best."""
    step, found = -(-len(targets) // MOST_ROWS), []
    for ours, truth in zip(values[::step].double().cpu().T, targets[::step].cpu().T, strict=True):
        sizes = truth.abs()[truth != 0] if truth.any() else truth + 1
        tried = torch.cat([1e3 * sizes.max()[None], sizes.quantile(torch.tensor(SHARES).double())])[:, None]
        errors = (on_error_scale(ours, tried) - on_error_scale(truth, tried)).abs().mean(1)
        found.append(tried[((errors + 1e-300).log() + truth.hypot(tried).log().mean(1)).argmin()])
    return torch.cat(found)


def on_error_scale(values: Tensor, scale: Tensor) -> Tensor:
    return (values.double() / scale.to(values.device)).asinh()
