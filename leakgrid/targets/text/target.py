"""What all language models share as targets: records of tokens, and utility per character."""

from abc import abstractmethod
from typing import ClassVar

from pydantic import Field

from leakgrid.core.data import IGNORED, Data, DataKind
from leakgrid.core.model import Served
from leakgrid.core.target import Target
from leakgrid.data.text import text_of
from leakgrid.language.network import CausalNetwork
from leakgrid.language.tokenizers import Tokenizer
from leakgrid.training.text import accuracy_and_loss, records


class TextTarget(Target):
    reads: ClassVar[tuple[DataKind, ...]] = ("text",)

    window: int = Field(64, ge=8, le=1024, description="Tokens in one record, the unit that DP-SGD protects.")

    @abstractmethod
    def tokenizer(self, data: Data) -> Tokenizer:
        """How the network reads the prepared data."""

    @abstractmethod
    def build(self, data: Data) -> CausalNetwork: ...

    def tokenised(self, data: Data, tokenizer: Tokenizer) -> Data:
        """A source's characters as records of tokens."""
        texts = [text_of(rows) for rows in (data.private, data.evaluation, data.public)]
        private, evaluation, public = (
            records(tokens, self.window, tokenizer.start) for tokens in tokenizer.encode(texts)
        )
        pieces = tuple(tokenizer.pieces)
        return Data("text", private, evaluation, public, pieces, own_file=data.own_file, caveat=data.caveat)

    def utility(self, model: Served, data: Data) -> dict[str, float]:
        labels = data.evaluation.labels[data.evaluation.labels != IGNORED]
        commonest = labels.bincount().max().item() / len(labels)
        return accuracy_and_loss(model.network, data.evaluation, data.classes) | {
            "commonest_accuracy": commonest
        }
