"""Fine-tune a Hugging Face causal language model. Only safetensors are read, and no remote code is run."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from pydantic import Field, PrivateAttr, ValidationInfo, field_validator
from torch import Tensor, nn

from leakgrid.core.data import Data
from leakgrid.core.errors import InputError
from leakgrid.core.language import LanguageModel, Vocabulary
from leakgrid.core.secret_format import LONGEST
from leakgrid.core.seeds import generator
from leakgrid.targets.text.target import TextTarget


class HuggingFace(TextTarget):
    """A pretrained causal language model. Under `untrained` it is audited as published, not fine-tuned."""

    name: ClassVar[str] = "huggingface"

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
            with _loading(self.checkpoint) as transformers:
                self._revision = Path(
                    transformers.utils.cached_file(self.checkpoint, "config.json")
                ).parent.name

    def settings(self) -> dict[str, Any]:
        return super().settings() | ({"revision": self._revision} if self._revision else {})

    def reading(self) -> Any:
        return {"tokenizer": str(self.checkpoint), "revision": self._revision, "tokens": self.window}

    def prepare(self, data: Data) -> Data:
        return self.tokenised(data, self.vocabulary(data))

    def vocabulary(self, data: Data) -> Vocabulary:
        return _subwords(self.checkpoint, self._revision, _modified(self.checkpoint))

    def check(self, data: Data) -> None:
        model = self._pretrained()
        if self.window > (positions := getattr(model.config, "max_position_embeddings", self.window)):
            raise InputError(f"{self.checkpoint} reads at most {positions} tokens; lower window to that")
        if len(data.classes) > model.get_input_embeddings().num_embeddings:
            raise InputError(f"the tokenizer of {self.checkpoint} has more tokens than its model")
        if _reads_ahead(Transformer(self.vocabulary(data), model)):
            raise InputError(
                f"{self.checkpoint} reads ahead, as an encoder does; give a causal language model"
            )

    def build(self, data: Data) -> nn.Module:
        return Transformer(self.vocabulary(data), self._pretrained())

    def _pretrained(self) -> Any:
        options = {"use_safetensors": True, "dtype": torch.float32, "output_loading_info": True}
        model, report = _load("AutoModelForCausalLM", self.checkpoint, self._revision, **options)
        # Weights that were drawn at random in place of the user's would have nothing to leak.
        if missing := sorted(report["missing_keys"]):
            raise InputError(f"{self.checkpoint} lacks {len(missing)} weights, such as {missing[0]}")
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

    def __deepcopy__(self, memo: dict) -> Self:
        """It never changes, and DP-SGD copies a network for every record."""
        return self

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


@torch.no_grad()
def _reads_ahead(network: Transformer) -> bool:
    """Whether later tokens change earlier logits. No setting in a configuration tells that reliably."""
    tokens = torch.randint(len(network.vocabulary.pieces), (2, 8), generator=generator(0, "causality"))
    tokens[1, :4] = tokens[0, :4]
    first, second = (network.eval()(row[None])[0] for row in tokens)
    change = (first - second).abs()
    return bool(change[:4].max() > 1e-4 * change[4:].max())  # Mixtures of experts differ in their rounding.


@functools.cache
def _subwords(checkpoint: Path | str, revision: str | None, modified: float) -> Subwords:
    return Subwords(_load("AutoTokenizer", checkpoint, revision))


def _modified(checkpoint: Path | str) -> float:
    files = checkpoint.iterdir() if isinstance(checkpoint, Path) else []
    return max((file.stat().st_mtime for file in files), default=0)


def _load(loader: str, checkpoint: Path | str, revision: str | None, **options: Any) -> Any:
    with _loading(checkpoint) as transformers:
        load = getattr(transformers, loader).from_pretrained
        return load(checkpoint, revision=revision or "main", trust_remote_code=False, **options)


@contextmanager
def _loading(checkpoint: Path | str) -> Iterator[Any]:
    """Gives the transformers package, and turns what it raises into one message."""
    try:
        import transformers
    except ImportError:
        raise InputError("Hugging Face models need an extra: pip install 'leakgrid[transformers]'") from None
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except Exception as error:  # Each file format's reader has errors of its own.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"cannot load {checkpoint} as a folder or a name on the Hub: {cause}") from error
