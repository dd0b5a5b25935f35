"""A user's npz file or image folder as the data of a grid."""

from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import Tensor

from leakgrid.core.data import Data, DataKind
from leakgrid.data.own import GIVE_PUBLIC, Encoded, OwnSource
from leakgrid.data.table import encode_columns
from leakgrid.readers.arrays import channels_first, read_arrays
from leakgrid.readers.encoding import Scale, rule_of
from leakgrid.readers.examples import Inputs, ReadOptions
from leakgrid.readers.limits import MOST_PIXEL_VALUES, refuse_beyond
from leakgrid.utils.errors import InputError

BYTES_IN_MEMORY = 2**30


class Arrays(OwnSource):
    """Your own npz file, with inputs `x` and labels `y`: a table if x has two axes, else images."""

    name: ClassVar[str] = "arrays"
    suffixes: ClassVar[tuple[str, ...]] = (".npz",)

    scale: bool = Field(True, description="False leaves values as they are.")

    @property
    def kind(self) -> DataKind:  # type: ignore[override]
        return "images" if read_arrays(self.path)[0].ndim > 2 else "table"

    def reading(self) -> ReadOptions:
        return ReadOptions()

    def encode(self, inputs: Inputs, known: np.ndarray) -> Encoded:
        values = np.asarray(inputs)
        if values.dtype.kind not in "biuf" or not 2 <= values.ndim <= 4:
            raise InputError(
                f"{self.path.name} must hold numbers on 2 to 4 axes, not {values.dtype} {values.shape}"
            )
        advice = f"scale them by constants of your own and set scale = false, or {GIVE_PUBLIC}"
        if values.ndim == 2:
            rules = [rule_of(cells) for _, cells in pd.DataFrame(values[known]).items()]
            return encode_columns(self, pd.DataFrame(values), rules, self.scale, advice)
        images = torch.from_numpy(np.ascontiguousarray(channels_first(values), np.float32))
        if not (finite := images.isfinite().flatten(1).all(1)).all():
            raise InputError(f"{self.path.name}, row {int(finite.int().argmin())}: a pixel is not finite")
        if not self.scale:
            return Encoded(images, rules=[None])
        if values.dtype != np.uint8 and not len(known):
            return Encoded(images.asinh(), rules=[None])
        low, high = (0, 255) if values.dtype == np.uint8 else map(float, images[known].aminmax())
        unit = (high - low) / 2 or 1
        return Encoded(images.sub(low).div_(unit).sub_(1).clamp_(-1, 1), rules=[Scale(low + unit, unit, 1)])


class ImageFolder(OwnSource):
    """Your own images, in one folder per class."""

    name: ClassVar[str] = "images"

    size: int | None = Field(None, ge=1, le=4096, description="Resize to so many pixels a side.")
    channels: Literal[1, 3] | None = Field(None, description="Unset: 3 if any picture has colour.")

    def reading(self) -> ReadOptions:
        if not self.path.is_dir():
            raise InputError(f"{self.path.name} is not a folder")
        size = (self.size, self.size) if self.size else None
        return ReadOptions(size=size, channels=self.channels, decodes=False)

    def hashes(self, inputs: Any) -> Tensor:
        refuse_beyond(MOST_PIXEL_VALUES, prod(inputs.shape), "pixel values", self.path.name)
        return torch.cat(list(map(super().hashes, inputs.batches())))

    def encode(self, inputs: Any, known: np.ndarray) -> Encoded:
        # Two folders must agree on their channels, so there no one picture decides them.
        alone = self.under_guarantee and not (self.channels or self.test or self.public)
        coloured = (np.ptp(batch, axis=3).any((1, 2)).sum() for batch in inputs.batches())
        if alone and inputs.shape[3] == 3 and 2 * sum(coloured) < inputs.shape[0]:
            raise InputError(
                f"{self.path.name}: under a guarantee, a few private pictures must not decide that all are "
                "read in colour; set the data's `channels` to 1 or 3"
            )
        return Encoded(inputs)

    def load(self, data_dir: Path) -> Data:
        """A large set stays in its files, from which each batch is read."""
        data = super().load(data_dir)
        splits = {name: getattr(data, name) for name in ("private", "evaluation", "public")}
        if sum(map(len, splits.values())) * prod(data.shape) > BYTES_IN_MEMORY:
            return data
        return replace(data, **{name: rows.to(torch.device("cpu")) for name, rows in splits.items()})
