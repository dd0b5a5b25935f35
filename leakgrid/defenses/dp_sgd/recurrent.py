"""One step of a recurrent layer, from what its two linear maps give for the input and for the state."""

import torch
from torch import Tensor


def lstm_step(new: Tensor, old: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    admit, keep, candidate, show = (new + old).chunk(4, dim=-1)
    cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return show.sigmoid() * cell.tanh(), cell


def gru_step(new: Tensor, old: Tensor, hidden: Tensor) -> tuple[Tensor]:
    new_reset, new_keep, new_value = new.chunk(3, dim=-1)
    old_reset, old_keep, old_value = old.chunk(3, dim=-1)
    candidate = (new_value + (new_reset + old_reset).sigmoid() * old_value).tanh()
    return (torch.lerp(candidate, hidden, (new_keep + old_keep).sigmoid()),)
