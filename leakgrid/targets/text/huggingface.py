"""Fine-tune a Hugging Face causal language model. Only safetensors are read, and no remote code is run."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import torch
from pydantic import Field, ValidationInfo, field_validator
from torch import Tensor, nn

from leakgrid.core.data import Data
from leakgrid.core.errors import InputError
from leakgrid.core.language import LanguageModel, Vocabulary
from leakgrid.core.secret_format import LONGEST
from leakgrid.targets.text.target import TextTarget


class HuggingFace(TextTarget):
    """A pretrained causal language model. Under `untrained` it is audited as published, not fine-tuned."""

    name: ClassVar[str] = "huggingface"

    checkpoint: Path | str = Field(description="A folder written by save_pretrained, or a name on the Hub.")
    window: int = Field(32, ge=8, le=1024, description="Tokens in one record, the unit that DP-SGD protects.")
    epochs: int = Field(3, ge=1, le=10_000, description="Passes over the private text.")
    batch_size: int = Field(8, ge=1, description="Records per step.")
    learning_rate: float = Field(2e-4, gt=0, description="The optimizer's initial rate.")

    @field_validator("checkpoint")
    @classmethod
    def _folder_or_name(cls, checkpoint: Path | str, info: ValidationInfo) -> Path | str:
        folder = (info.context or {}).get("folder", Path()) / Path(checkpoint).expanduser()
        return folder.resolve() if folder.is_dir() else str(checkpoint)

    def reading(self) -> Any:
        return {"tokenizer": str(self.checkpoint), "tokens": self.window}

    def prepare(self, data: Data) -> Data:
        return self.tokenised(data, self.vocabulary(data))

    def vocabulary(self, data: Data) -> Vocabulary:
        return _subwords(self.checkpoint, _modified(self.checkpoint))

    def check(self, data: Data) -> None:
        model = self._pretrained()
        if self.window > (positions := getattr(model.config, "max_position_embeddings", self.window)):
            raise InputError(f"{self.checkpoint} reads at most {positions} tokens; lower window to that")
        if len(data.classes) > model.get_input_embeddings().num_embeddings:
            raise InputError(f"the tokenizer of {self.checkpoint} has more tokens than its model")

    def build(self, data: Data) -> nn.Module:
        return Transformer(self.vocabulary(data), self._pretrained())

    def _pretrained(self) -> Any:
        options = {"use_safetensors": True, "dtype": torch.float32, "output_loading_info": True}
        model, report = _load("AutoModelForCausalLM", self.checkpoint, **options)
        # Weights that were drawn at random in place of the user's would have nothing to leak.
        if missing := sorted(report["missing_keys"]):
            raise InputError(f"{self.checkpoint} lacks {len(missing)} weights, such as {missing[0]}")
        if hasattr(model.config, "is_decoder") and not model.config.is_decoder:
            raise InputError(f"{self.checkpoint} is an encoder, not a causal language model")
        return model


class Subwords(Vocabulary):
    by_character = False

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        openers = [token for token in (tokenizer.bos_token_id, tokenizer.eos_token_id) if token is not None]
        if not openers or len(tokenizer) <= len(tokenizer.all_special_ids):
            raise InputError(f"{tokenizer.name_or_path} has no tokenizer with a token that can open a record")
        self.start = openers[0]
        # Some tokenizers drop a leading space, so each token is spelt as it is after another.
        anchor = self.encode(["a"])[0]
        pairs = [anchor, *([*anchor, token] for token in range(len(tokenizer)))]
        alone, *spelt = tokenizer.batch_decode(
            pairs, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        self.pieces = [text.removeprefix(alone) for text in spelt]

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        encoded = self._tokenizer(
            list(texts), add_special_tokens=False, split_special_tokens=True, verbose=False
        )
        return encoded["input_ids"]


class Transformer(LanguageModel):
    """Its state is the tokens read so far, which suits every architecture, whatever it would cache."""

    _EMPTY = -1

    def __init__(self, vocabulary: Vocabulary, model: nn.Module) -> None:
        super().__init__(vocabulary)
        self.model = model

    def forward(self, tokens: Tensor) -> Tensor:
        return self._logits(tokens)

    def blank_state(self, prefixes: int) -> Tensor:
        return torch.full((prefixes, LONGEST + 2), self._EMPTY, device=next(self.parameters()).device)

    def step(self, state: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        positions = (state != self._EMPTY).sum(dim=1)
        state = state.scatter(1, positions[:, None], tokens[:, None])
        logits = torch.empty(len(state), len(self.vocabulary.pieces), device=state.device)
        for position in positions.unique().tolist():
            rows = positions == position
            logits[rows] = self._logits(state[rows, : position + 1], logits_to_keep=1)[:, -1]
        return state, logits

    def _logits(self, tokens: Tensor, **options: int) -> Tensor:
        output = self.model(tokens, attention_mask=torch.ones_like(tokens), use_cache=False, **options)
        return output.logits[..., : len(self.vocabulary.pieces)]


@functools.cache
def _subwords(checkpoint: Path | str, modified: float) -> Subwords:
    return Subwords(_load("AutoTokenizer", checkpoint))


def _modified(checkpoint: Path | str) -> float:
    files = checkpoint.iterdir() if isinstance(checkpoint, Path) else []
    return max((file.stat().st_mtime for file in files), default=0)


def _load(loader: str, checkpoint: Path | str, **options: Any) -> Any:
    try:
        import transformers
    except ImportError:
        raise InputError("Hugging Face models need an extra: pip install 'leakgrid[transformers]'") from None
    transformers.logging.disable_progress_bar()
    try:
        return getattr(transformers, loader).from_pretrained(checkpoint, trust_remote_code=False, **options)
    except Exception as error:  # Each file format's reader has errors of its own.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"cannot load {checkpoint} as a folder or a name on the Hub: {cause}") from error
