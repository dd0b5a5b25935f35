"""The sum of a batch's per-row gradients, each clipped (Abadi et al., 2016).

The guarantee rests on one fact: a row's term depends on that row and on the weights, and on no other row.
So each row is a batch of its own, on a copy of the network that is then thrown away. `layers` does that for
many rows at once. Where it cannot, which may first show at any step, the rows go one by one from then on.
All rows of a batch get the same random draws, such as dropout masks, so removing one shifts no other's.
"""

import copy
import logging
import random
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from leakgrid.core.data import Rows
from leakgrid.core.networks import refuse_differences, refuse_running_statistics
from leakgrid.defenses.dp_sgd.layers import mean_loss, row_gradients
from leakgrid.defenses.dp_sgd.row_gradients import Dense, RowGradients, combined, shaped_as
from leakgrid.utils.devices import without_cudnn_recurrence
from leakgrid.utils.seeds import seeded

VALUES_AT_ONCE = {"cpu": 2**22, "cuda": 2**28}
"""Of the rows' gradients. A CPU is fastest with what fits in its cache."""
Find = Callable[[nn.Module, Sequence[Tensor], Rows], dict[int, RowGradients]]

log = logging.getLogger(__name__)


class ClippedSum:
    """Call it with rows whose second axis holds their views. Of `like`, only the shape and type are read."""

    def __init__(self, network: nn.Module, clip: float, like: Rows) -> None:
        self._network, self._clip = network, clip
        self.parameters = [p for p in network.parameters() if p.requires_grad]
        self._blank = Rows(*(each.new_zeros(1, *each.shape[1:]) for each in (like.inputs, like.labels)))
        self.together = True
        """Whether many rows still go at once."""
        self._at_once = 0
        with seeded(0, "trial"):
            self._start_step()
            refuse_running_statistics(network, self._blank.inputs[0])

    def __call__(self, batch: Rows) -> list[Tensor]:
        self._start_step()
        state = {name: value.clone() for name, value in self._network.state_dict().items()}
        with warnings.catch_warnings(action="ignore"), without_cudnn_recurrence(self._network):
            if self.together:
                try:
                    totals = self._sum(batch, row_gradients, self._rows_at_once())
                except Exception as error:  # Torch has no one error for a network that vmap cannot take.
                    cause = str(error).partition("\n")[0][:200]
                    log.warning("dp-sgd takes this network's rows one by one, which is slow: %s", cause)
                    self.together = False
            if not self.together:
                totals = self._sum(batch, _gradient_of_one, 1)
        # A closure in the copy may still write to the network itself.
        refuse_differences(state, self._network.state_dict())
        return totals

    def _sum(self, batch: Rows, find: Find, at_once: int) -> list[Tensor]:
        totals = [parameter.new_zeros(parameter.numel()) for parameter in self.parameters]
        pieces = -(-len(batch) // at_once)
        for piece in range(pieces):
            with _same_draws(batch.labels.device):
                found = find(self._network, self.parameters, batch[piece::pieces])
            if found:
                norms = torch.stack([each.squared_norms() for each in found.values()]).sum(0).sqrt()
                factors = self._clip / norms.clamp(min=self._clip)
                for place, each in found.items():
                    totals[place] += each.weighted_sum(factors.to(totals[place].dtype))
        return list(map(shaped_as, self.parameters, totals))

    def _rows_at_once(self) -> int:
        if not self._at_once:
            with _same_draws(device := self._blank.labels.device):
                found = row_gradients(self._network, self.parameters, self._blank)
            values = max(1, sum(each.size() for each in found.values()))
            self._at_once = max(1, VALUES_AT_ONCE[device.type] // values)
        return self._at_once

    @torch.no_grad()
    def _start_step(self) -> None:
        """Enter training mode, and let state such as a spectral norm's move on.

        Layers such as BatchNorm go on using the statistics that they were built with.
        """
        for layer in self._network.train().modules():
            if isinstance(layer, _NormBase) and layer.track_running_stats:
                layer.eval()
        self._network(self._blank.inputs[0].clone())


def _gradient_of_one(network: nn.Module, parameters: Sequence[Tensor], row: Rows) -> dict[int, RowGradients]:
    """By a plain backward pass. A closure in the copy reaches the original parameters, so both count."""
    copied = copy.deepcopy(network)
    loss = mean_loss(copied(row.inputs[0].clone()), row.labels[0])
    copies = [p for p in copied.parameters() if p.requires_grad]
    found = torch.autograd.grad(loss, [*copies, *parameters], allow_unused=True)
    uses = (
        [Dense.of(g[None]) for g in found[place :: len(copies)] if g is not None]
        for place in range(len(copies))
    )
    return {place: combined(each) for place, each in enumerate(uses) if each}


@contextmanager
def _same_draws(device: torch.device) -> Iterator[None]:
    """Put back every global generator that a network may draw from."""
    python, numpy = random.getstate(), np.random.get_state()
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)
