"""Records of tokens, as a language model is trained on them."""

import math
from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional

from leakgrid.core.data import IGNORED, Rows
from leakgrid.utils.devices import device_of


def records(tokens: Sequence[int], window: int, start: int) -> Rows:
    """Cut tokens into records of `window` tokens, padding the last. Each opens with the token `start`."""
    labels = torch.tensor([*tokens, *[IGNORED] * (-len(tokens) % window)]).view(-1, window)
    inputs = labels.where(labels != IGNORED, start).roll(1, dims=1)
    inputs[:, 0] = start
    return Rows(inputs, labels)


@torch.no_grad()
def accuracy_and_loss(network: nn.Module, rows: Rows, pieces: tuple[str, ...]) -> dict[str, float]:
    """How often the network's likeliest token comes next, and what a character costs it."""
    right, nats = 0, 0.0
    batch_size = max(1, 2**22 // (rows.labels.shape[1] * len(pieces)))
    for first in range(0, len(rows), batch_size):
        batch = rows[first : first + batch_size].to(device_of(network))
        logits, labels = network(batch.inputs).flatten(0, 1), batch.labels.flatten()
        right += int((logits.argmax(1) == labels).sum())
        nats += functional.cross_entropy(logits, labels, ignore_index=IGNORED, reduction="sum").item()
    tokens = rows.labels[rows.labels != IGNORED]
    characters = int(torch.tensor(list(map(len, pieces)))[tokens].sum())
    return {"accuracy": right / len(tokens), "bits_per_character": nats / math.log(2) / characters}
