"""The language models that leakgrid trains: networks over characters, and Hugging Face checkpoints."""

import functools
import string
from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

import torch
from pydantic import Field

from leakgrid.core.data import IGNORED, Data, DataKind
from leakgrid.core.model import Served
from leakgrid.core.recipe import Recipe
from leakgrid.core.target import Target
from leakgrid.data.text import text_of
from leakgrid.language.characters import CharacterNetwork, ConvolutionLayer, GruLayer, Layer, LstmLayer
from leakgrid.language.checkpoint import Checkpoint, refuse_too_large
from leakgrid.language.network import CausalNetwork
from leakgrid.language.tokenizers import START, UNKNOWN, Alphabet, Subwords, Tokenizer
from leakgrid.language.transformer import Transformer, reads_ahead
from leakgrid.targets.trained.checkpoints import FINE_TUNING_RATE, FromCheckpoint
from leakgrid.training.text import accuracy_and_loss, records
from leakgrid.utils.errors import InputError

_ALWAYS_READ = string.digits + string.ascii_letters + string.punctuation + " \t\n"
MOST_UNKNOWN = 0.05


class TextTarget(Target):
    reads: ClassVar[tuple[DataKind, ...]] = ("text",)
    usual_rate: ClassVar[float]
    """The learning rate at which DP-SGD takes the rate that it would for a classifier."""

    window: int = Field(64, ge=8, le=1024, description="Tokens in one record, the unit that DP-SGD protects.")

    @property
    def recipe(self) -> Recipe:
        own, factor = super().recipe, self.learning_rate / self.usual_rate
        return replace(own, fixed_epochs=own.fixed_epochs or self.pretrained, dp_rate_factor=factor)

    @abstractmethod
    def tokenizer(self, data: Data) -> Tokenizer:
        """How the network reads the prepared data."""

    @abstractmethod
    def build(self, data: Data) -> CausalNetwork: ...

    def prepare(self, data: Data) -> Data:
        """A source's characters as records of tokens."""
        tokenizer = self.tokenizer(data)
        encoded = tokenizer.encode([text_of(rows) for rows in (data.private, data.evaluation, data.public)])
        private, evaluation, public = (records(tokens, self.window, tokenizer.start) for tokens in encoded)
        pieces = tuple(tokenizer.pieces)
        return Data("text", private, evaluation, public, pieces, own_file=data.own_file, caveat=data.caveat)

    def utility(self, model: Served, data: Data) -> dict[str, float]:
        labels = data.evaluation.labels[data.evaluation.labels != IGNORED]
        commonest = labels.bincount().max().item() / len(labels)
        columns = accuracy_and_loss(model.network, data.evaluation, data.classes)
        return columns | {"commonest_accuracy": commonest}


class CharacterModel(TextTarget):
    layer: ClassVar[type[Layer]]
    usual_rate: ClassVar[float] = 0.004

    width: int = Field(192, ge=1, le=2048, description="Units in each layer.")
    depth: int = Field(1, ge=1, le=6, description="Layers.")
    epochs: int = Field(12, ge=1, le=10_000, description="Passes over the private text.")
    batch_size: int = Field(32, ge=1, description="Records per step.")
    learning_rate: float = Field(0.015, gt=0, description="The optimizer's initial rate.")

    def prepare_key(self) -> Any:
        return {"characters": self.window}

    def prepare(self, data: Data) -> Data:
        # An alphabet taken from the private text would give its rare characters away, whatever the defense.
        characters = {START, UNKNOWN, *_ALWAYS_READ, *text_of(data.public)}
        text = "" if len(data.public) else text_of(data.private)
        if sum(character not in characters for character in text) > MOST_UNKNOWN * len(text):
            raise InputError(
                "much of the text is not ASCII, and a defense with a guarantee cannot take its alphabet from "
                "private text; give the data a `public` text in the same script"
            )
        return super().prepare(replace(data, classes=tuple(sorted(characters))))

    def tokenizer(self, data: Data) -> Tokenizer:
        return Alphabet(data.classes)

    def build(self, data: Data) -> CharacterNetwork:
        return CharacterNetwork(self.tokenizer(data), self.layer, self.width, self.depth)


class CharLstm(CharacterModel):
    """A character-level LSTM."""

    name: ClassVar[str] = "char-lstm"
    layer: ClassVar[type[Layer]] = LstmLayer


class CharGru(CharacterModel):
    """A character-level GRU."""

    name: ClassVar[str] = "char-gru"
    layer: ClassVar[type[Layer]] = GruLayer


class CharCnn(CharacterModel):
    """Causal, dilated convolutions over characters. It sees the last 2^(depth + 1) - 1 of them."""

    name: ClassVar[str] = "char-cnn"
    layer: ClassVar[type[Layer]] = ConvolutionLayer

    depth: int = Field(3, ge=1, le=6, description="Layers.")
    learning_rate: float = Field(0.005, gt=0, description="The optimizer's initial rate.")


class HuggingFace(FromCheckpoint, TextTarget):
    """A pretrained causal language model. Under `untrained` it is audited as published, not fine-tuned."""

    name: ClassVar[str] = "huggingface"
    pretrained: ClassVar[bool] = True
    usual_rate: ClassVar[float] = FINE_TUNING_RATE

    window: int = Field(32, ge=8, le=1024, description="Tokens in one record, the unit that DP-SGD protects.")
    epochs: int = Field(3, ge=1, le=10_000, description="Passes over the private text.")
    batch_size: int = Field(8, ge=1, description="Records per step.")
    learning_rate: float = Field(2e-4, gt=0, description="The optimizer's initial rate.")

    def prepare_key(self) -> Any:
        return {
            "tokenizer": str(self.checkpoint),
            "revision": self._checkpoint.revision,
            "tokens": self.window,
        }

    def tokenizer(self, data: Data) -> Tokenizer:
        return _subwords(self._checkpoint, self.modified)

    def check(self, data: Data) -> None:
        tokens, positions = _limits(self._checkpoint, self.modified)
        if self.window > (positions or self.window):
            raise InputError(f"{self.checkpoint} reads at most {positions} tokens; lower window to that")
        if len(data.classes) > tokens:
            raise InputError(f"the tokenizer of {self.checkpoint} has more tokens than its model")

    def build(self, data: Data) -> Transformer:
        return Transformer(self.tokenizer(data), self._checkpoint.model(), self.window + 1)


@functools.cache
def _subwords(checkpoint: Checkpoint, modified: float) -> Subwords:
    return Subwords(checkpoint.tokenizer())


@functools.cache
def _limits(checkpoint: Checkpoint, modified: float) -> tuple[int, int | None]:
    """How many tokens the model knows, and how many it reads at once."""
    refuse_too_large([checkpoint], torch.float32, torch.device("cpu"))
    if reads_ahead(model := checkpoint.model()):
        raise checkpoint.not_causal("reads ahead, as an encoder does")
    return model.get_input_embeddings().num_embeddings, getattr(model.config, "max_position_embeddings", None)
