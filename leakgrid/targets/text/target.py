"""What all language models share as targets: records of tokens, and utility per character."""

import math
from abc import abstractmethod
from typing import ClassVar

import torch
from pydantic import Field
from torch import nn
from torch.nn import functional

from leakgrid.core.data import IGNORED, Data, DataKind, Rows
from leakgrid.core.language import Vocabulary
from leakgrid.core.model import Served
from leakgrid.core.target import Target
from leakgrid.data.text import text_of
from leakgrid.utils.devices import device_of


class TextTarget(Target):
    reads: ClassVar[tuple[DataKind, ...]] = ("text",)

    window: int = Field(64, ge=8, le=1024, description="Tokens in one record, the unit that DP-SGD protects.")

    @abstractmethod
    def vocabulary(self, data: Data) -> Vocabulary:
        """How the network reads the prepared data."""

    def tokenised(self, data: Data, vocabulary: Vocabulary) -> Data:
        """A source's characters as records of tokens."""
        texts = [text_of(rows) for rows in (data.private, data.evaluation, data.public)]
        private, evaluation, public = (
            vocabulary.records(tokens, self.window) for tokens in vocabulary.encode(texts)
        )
        return Data("text", private, evaluation, public, tuple(vocabulary.pieces), caveat=data.caveat)

    def utility(self, model: Served, data: Data) -> dict[str, float]:
        labels = data.evaluation.labels[data.evaluation.labels != IGNORED]
        commonest = labels.bincount().max().item() / len(labels)
        return fluency(model.network, data.evaluation, data.classes) | {"commonest_accuracy": commonest}


@torch.no_grad()
def fluency(network: nn.Module, rows: Rows, pieces: tuple[str, ...]) -> dict[str, float]:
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
