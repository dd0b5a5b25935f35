"""A checkpoint or an adapter that runs in this process, and its base model."""

from pathlib import Path
from typing import Any

import torch

from leakgrid.language.checkpoint import Checkpoint, refuse_too_large, resize, share_unchanged
from leakgrid.language.network import USUAL_WINDOW
from leakgrid.language.tokenizers import CheckpointTokenizer
from leakgrid.language.transformer import Transformer, reads_ahead
from leakgrid.models.options import LanguageOptions
from leakgrid.utils.errors import InputError

RELATED = 0.9
"""The least cosine between the embeddings of a model and of its base."""


class LocalModel(Transformer):
    identity: str

    @property
    def embeddings(self) -> torch.Tensor:
        return self.model.get_input_embeddings().weight

    @property
    def vocabulary_size(self) -> int:
        return len(self.embeddings)

    def descends_from(self, base: "LocalModel") -> bool:
        ours, theirs = (each.embeddings[:4096].float() for each in (self, base))
        ours, theirs = ours[: len(theirs)], theirs[: len(ours)]
        depths = {getattr(each.model.config, "num_hidden_layers", None) for each in (self, base)}
        if ours.shape != theirs.shape or len(depths) > 1:
            return False
        return bool(torch.cosine_similarity(ours, theirs).median() > RELATED)


def open_local(
    place: Path | str, options: LanguageOptions, device: torch.device
) -> tuple[LocalModel, LocalModel | None]:
    """The model, and its base if it has one. A GPU holds them in half precision."""
    dtype = torch.float32
    if device.type == "cuda":
        dtype = torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    own = Checkpoint.settled(place)
    adapts = own.adapts()
    base = own.base(options.base)
    refuse_too_large([each for each in (own if adapts is None else None, base) if each], dtype, device)
    tokenizer = CheckpointTokenizer(_tokenizer(own, base))

    def loaded(checkpoint: Checkpoint, model: Any, identity: str) -> LocalModel:
        if reads_ahead(model.to(device).requires_grad_(False)):
            raise checkpoint.not_causal("reads ahead, as an encoder does")
        most = getattr(model.config, "max_position_embeddings", None)
        if options.window and most and options.window > most:
            raise InputError(f"{checkpoint} reads at most {most} tokens; lower --window to that")
        local = LocalModel(tokenizer, model, options.window or min(most or USUAL_WINDOW, USUAL_WINDOW))
        local.name, local.identity = Path(checkpoint.place).name, f"{identity} {dtype} {local.window}"
        return local

    identity = own.identity()  # Before the weights are read, so that a later change is noticed.
    if base is None:
        return loaded(own, own.model(dtype), identity), None
    of_base = base.identity()
    if adapts is None:
        model = loaded(own, own.model(dtype), identity)
    else:
        model = loaded(own, own.upon(base.model(dtype)), identity + of_base)
        refuse_too_large([base], dtype, torch.device("cpu"))
    # Loaded afresh: turning an adapter off does not undo what it wrote over.
    parent = base.model(dtype)
    tokens = min(len(tokenizer.pretrained), len(model.embeddings))
    if tokens > len(parent.get_input_embeddings().weight):
        resize(parent, tokens)
    if adapts is not None:
        share_unchanged(parent, model.model)
    return model, loaded(base, parent, of_base + identity)


def _tokenizer(own: Checkpoint, base: Checkpoint | None) -> Any:
    """The model's own. One that was saved without a tokenizer has its base's."""
    found = [each.tokenizer() for each in (own, base) if each and each.has_tokenizer]
    if not found:
        raise InputError(f"{own} has no tokenizer; save it there, or give --base")
    ours, theirs = found[0].get_vocab(), found[-1].get_vocab()
    # Fine-tuning often adds a token for padding.
    if any(ours.get(piece) != token for piece, token in theirs.items()):
        raise InputError(
            f"{own} and {base} have different tokenizers, so their tokens cannot be compared; "
            "give as --base the model that it was fine-tuned from"
        )
    return found[0]
