"""The secrets of one cell: drawing them, planting them, and watching them during training."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, cast

import numpy as np
import torch
from pydantic import Field
from torch import nn

from leakgrid.core.data import Data, Rows
from leakgrid.core.notice import Notice
from leakgrid.core.source import Plan
from leakgrid.games.exposure.ranking import measure, summary
from leakgrid.language.model import LanguageModel
from leakgrid.language.oracle import LanguageOracle
from leakgrid.language.secret_format import SecretFormat
from leakgrid.language.tokenizers import Tokenizer
from leakgrid.training.text import accuracy_and_loss, records
from leakgrid.utils.seeds import derive

NEEDS_CANARIES = Notice(
    "no canaries",
    "it needs canaries in the training texts: run `leakgrid plant`, train, and give --canaries",
    options=["--canaries"],
)

# Watching costs far less than the final score may: it happens up to 20 times.
_WATCH_STEPS, _WATCH_SAMPLES, _WATCH_SUBWORD_SAMPLES = 120_000, 2048, 256


class Canaries(Plan):
    """The private rows, and one more record for each insertion of each canary."""

    name: ClassVar[str] = "canaries"
    plants: ClassVar[bool] = True

    tokenizer: Callable[[Data], Tokenizer] = Field(exclude=True)
    epochs: int = Field(exclude=True)
    format: str
    insertions: tuple[int, ...]
    """For each secret, how many times it is inserted. Controls have 0."""

    @property
    def form(self) -> SecretFormat:
        return SecretFormat.parse(self.format)

    def secrets(self, seed: int) -> list[str]:
        return self.form.distinct(len(self.insertions), np.random.default_rng(derive(seed, "secrets")))

    def rows(self, data: Data, seed: int) -> Rows:
        tokenizer, window = self.tokenizer(data), data.shape[0]
        rows = [records(tokens, window, tokenizer.start) for tokens in tokenizer.encode(self.secrets(seed))]
        copies = torch.repeat_interleave(torch.tensor(self.insertions))
        return data.private + sum(rows[1:], rows[0])[copies]

    def row_count(self, data: Data) -> int:
        return len(data.private) + sum(self.insertions)

    def observe(self, network: nn.Module, epoch: int, data: Data, seed: int) -> dict[str, Any] | None:
        if epoch > 10 and epoch != self.epochs and epoch % math.ceil(self.epochs / 10):
            return None
        oracle = LanguageOracle(cast(LanguageModel, network))
        samples = _WATCH_SAMPLES if oracle.tokenizer.by_character else _WATCH_SUBWORD_SAMPLES
        figures = measure(oracle, self.form, self.secrets(seed), "auto", samples, seed, _WATCH_STEPS)
        found = summary(figures, self.insertions)
        for name, rows in (("training_loss", data.private), ("validation_loss", data.evaluation)):
            sample = rows[:: math.ceil(len(rows) / 1000)]
            found[name] = accuracy_and_loss(network, sample, data.classes)["bits_per_character"]
        return found
