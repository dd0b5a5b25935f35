"""Language models that read one character at a time."""

import string
from typing import Any, ClassVar

from pydantic import Field

from leakgrid.core.data import Data
from leakgrid.data.text import text_of
from leakgrid.language.characters import CharacterNetwork, ConvolutionLayer, GruLayer, Layer, LstmLayer
from leakgrid.language.tokenizers import START, UNKNOWN, Alphabet, Tokenizer
from leakgrid.targets.text.target import TextTarget
from leakgrid.utils.errors import InputError

_ALWAYS_READ = string.digits + string.ascii_letters + string.punctuation + " \t\n"
MOST_UNKNOWN = 0.05


class CharacterModel(TextTarget):
    layer: ClassVar[type[Layer]]

    width: int = Field(192, ge=1, le=2048, description="Units in each layer.")
    depth: int = Field(1, ge=1, le=6, description="Layers.")
    epochs: int = Field(12, ge=1, le=10_000, description="Passes over the private text.")
    batch_size: int = Field(32, ge=1, description="Records per step.")
    learning_rate: float = Field(0.015, gt=0, description="The optimizer's initial rate.")

    def reading(self) -> Any:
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
        return self.tokenised(data, Alphabet(sorted(characters)))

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
