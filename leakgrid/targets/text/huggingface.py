"""Fine-tune a Hugging Face causal language model. Only safetensors are read, and no remote code is run."""

import functools
from pathlib import Path
from typing import Any, ClassVar

import torch
from pydantic import Field, PrivateAttr, ValidationInfo, field_validator

from leakgrid.core.data import Data
from leakgrid.language.checkpoint import Checkpoint, refuse_too_large
from leakgrid.language.tokenizers import Subwords, Tokenizer
from leakgrid.language.transformer import Transformer, reads_ahead
from leakgrid.targets.text.target import TextTarget
from leakgrid.utils.errors import InputError


class HuggingFace(TextTarget):
    """A pretrained causal language model. Under `untrained` it is audited as published, not fine-tuned."""

    name: ClassVar[str] = "huggingface"
    pretrained: ClassVar[bool] = True

    checkpoint: Path | str = Field(description="A folder written by save_pretrained, or a name on the Hub.")
    window: int = Field(32, ge=8, le=1024, description="Tokens in one record, the unit that DP-SGD protects.")
    epochs: int = Field(3, ge=1, le=10_000, description="Passes over the private text.")
    batch_size: int = Field(8, ge=1, description="Records per step.")
    learning_rate: float = Field(2e-4, gt=0, description="The optimizer's initial rate.")
    _revision: str | None = PrivateAttr(None)

    @field_validator("checkpoint")
    @classmethod
    def _folder_or_name(cls, checkpoint: Path | str, info: ValidationInfo) -> Path | str:
        folder = (info.context or {}).get("folder", Path()) / Path(checkpoint).expanduser()
        return folder.resolve() if folder.is_dir() else str(checkpoint)

    def model_post_init(self, context: Any) -> None:
        # A name on the Hub may come to mean other weights. Settled once, so that every worker loads the same.
        if isinstance(self.checkpoint, str):
            self._revision = Checkpoint.settled(self.checkpoint).revision

    def settings(self) -> dict[str, Any]:
        return super().settings() | ({"revision": self._revision} if self._revision else {})

    def reading(self) -> Any:
        return {"tokenizer": str(self.checkpoint), "revision": self._revision, "tokens": self.window}

    def prepare(self, data: Data) -> Data:
        return self.tokenised(data, self.tokenizer(data))

    def tokenizer(self, data: Data) -> Tokenizer:
        return _subwords(self._checkpoint, _modified(self.checkpoint))

    def check(self, data: Data) -> None:
        tokens, positions = _limits(self._checkpoint, _modified(self.checkpoint))
        if self.window > (positions or self.window):
            raise InputError(f"{self.checkpoint} reads at most {positions} tokens; lower window to that")
        if len(data.classes) > tokens:
            raise InputError(f"the tokenizer of {self.checkpoint} has more tokens than its model")

    def build(self, data: Data) -> Transformer:
        return Transformer(self.tokenizer(data), self._checkpoint.model(), self.window + 1)

    @property
    def _checkpoint(self) -> Checkpoint:
        return Checkpoint(self.checkpoint, self._revision)


@functools.cache
def _subwords(checkpoint: Checkpoint, modified: float) -> Subwords:
    return Subwords(checkpoint.tokenizer())


@functools.cache
def _limits(checkpoint: Checkpoint, modified: float) -> tuple[int, int | None]:
    """How many tokens the model knows, and how many it reads at once."""
    refuse_too_large([checkpoint], torch.float32, torch.device("cpu"))
    if reads_ahead(model := checkpoint.model()):
        raise InputError(checkpoint.not_causal("reads ahead, as an encoder does"))
    return model.get_input_embeddings().num_embeddings, getattr(model.config, "max_position_embeddings", None)


def _modified(checkpoint: Path | str) -> float:
    files = checkpoint.iterdir() if isinstance(checkpoint, Path) else []
    return max((file.stat().st_mtime for file in files), default=0)
