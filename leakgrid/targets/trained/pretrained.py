"""A new head on a Hugging Face encoder of pictures or of documents."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import nn

from leakgrid.core.data import Data, DataKind
from leakgrid.core.recipe import Recipe
from leakgrid.readers.code import user_code
from leakgrid.targets.trained.backbones import Backbone, PictureBackbone, TextBackbone, tokenized
from leakgrid.targets.trained.checkpoints import FINE_TUNING_RATE, FromCheckpoint
from leakgrid.targets.trained.classifiers import FeedForward
from leakgrid.targets.trained.features import features_of
from leakgrid.utils.devices import has_bfloat16
from leakgrid.utils.fingerprint import fingerprint

FINE_TUNING = {"epochs": 3, "batch_size": 32, "learning_rate": 1e-4}
FEATURES_VERSION = 1
"""Raise it when a backbone would give other features, since those outlast an upgrade."""


class Pretrained(FromCheckpoint):
    """A new head on a Hugging Face encoder of pictures or documents, which stays frozen or is fine-tuned."""

    name: ClassVar[str] = "pretrained"
    reads: ClassVar[tuple[DataKind, ...]] = ("images", "documents")

    tune: Literal["head", "all"] = Field(
        "head", description="With all, the defaults are 3 epochs, batches of 32 and a rate of 0.0001."
    )
    hidden: tuple[Annotated[int, Field(ge=1, le=16_384)], ...] = Field(
        (), description="The widths of the head's hidden layers. With none, it is linear."
    )
    pixels: int | None = Field(
        None, ge=8, le=1024, description="The side that pictures are resized to. Unset: the checkpoint's."
    )

    @model_validator(mode="before")
    @classmethod
    def _fine_tuning_defaults(cls, settings: dict[str, Any]) -> dict[str, Any]:
        return FINE_TUNING | settings if settings.get("tune") == "all" else settings

    @model_validator(mode="after")
    def _suits_its_data(self) -> Self:
        if self.pixels and self.data.kind != "images":
            raise ValueError(f"pixels is for pictures, and {self.data.label} holds none")
        if self.augment and self.tune == "head":
            raise ValueError('a frozen backbone sees each picture once, so augment needs tune = "all"')
        return self

    @property
    def pretrained(self) -> bool:  # type: ignore[override]
        return self.tune == "all"

    @property
    def recipe(self) -> Recipe:
        if self.tune == "head":
            return super().recipe
        factor = self.learning_rate / FINE_TUNING_RATE
        return replace(super().recipe, bfloat16=True, fixed_epochs=True, dp_rate_factor=factor)

    def prepare_key(self) -> Any:
        return [str(self.checkpoint), self._checkpoint.revision, self.modified, self.tune, self.pixels]

    def prepare(self, data: Data) -> Data:
        if data.kind != "documents":
            return data
        splits = tokenized(self._checkpoint, [data.private, data.evaluation, data.public])
        return replace(data, private=splits[0], evaluation=splits[1], public=splits[2])

    def precompute(self, data: Data, folder: Path, device: torch.device) -> Data:
        if self.tune == "all":
            return data
        dtype = torch.bfloat16 if has_bfloat16(device) else torch.float32
        backbone = self._backbone(trims=False)
        self._width(backbone, data)
        backbone.to(device).model.to(dtype)
        key = fingerprint((FEATURES_VERSION, self._checkpoint.identity(), self.pixels, str(dtype)))
        splits = features_of(
            backbone, [data.private, data.evaluation, data.public], folder / f"features-{key[:24]}"
        )
        return replace(
            data,
            kind="table",
            private=splits[0],
            evaluation=splits[1],
            public=splits[2],
            auxiliary_images=None,
        )

    def frozen_part(self) -> nn.Module | None:
        return self._backbone(trims=False).eval() if self.tune == "head" else None

    def check(self, data: Data) -> None:
        if self.tune == "all":
            self.build(data)

    def build(self, data: Data) -> nn.Module:
        network = FeedForward() if self.tune == "head" else self._backbone(trims=not self.clipped)
        widths = self._width(network, data), *self.hidden
        for inputs, outputs in pairwise(widths):
            network.extend(nn.Sequential(nn.Linear(inputs, outputs), nn.ReLU()))
        return network.append(nn.Linear(widths[-1], len(data.classes))).train()

    def _backbone(self, trims: bool) -> Backbone:
        if self.data.kind == "images":
            return PictureBackbone(self._checkpoint, self.pixels)
        return TextBackbone(self._checkpoint, trims)

    @torch.no_grad()
    def _width(self, network: nn.Module, data: Data) -> int:
        """How many features it gives for a row."""
        with user_code(f"running {self._checkpoint} on {self.data.label}"):
            return network.eval()(torch.zeros_like(data.private[:1].inputs)).shape[1]
