"""From raw rows to the network's inputs, as a torch module that an exported file can hold."""

import math
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from leakgrid.readers.encoding import Rule, Scale
from leakgrid.readers.names import codes_of

NO_LIMIT = 1e300
FLOAT32_UNITS = 100
"""A column that lies further from 0 than so many of its units would lose its detail in float32."""


@dataclass(frozen=True)
class Column:
    """A number becomes (value - centre) / unit within the limit, and a category becomes one-hot."""

    name: str
    centre: float = 0.0
    unit: float = 1.0
    limit: float = NO_LIMIT
    missing: float = 0.0
    """Takes the place of a number that is NaN or infinite."""
    asinh: bool = False
    """It is applied last."""
    categories: list[str] | None = None

    @classmethod
    def of(cls, name: object, rule: Rule, scale: bool) -> Self:
        if isinstance(rule, list):
            return cls(str(name), categories=list(rule))
        if isinstance(rule, Scale) and scale:
            return cls(str(name), float(rule.centre), float(rule.unit), rule.limit, float(rule.centre))
        return cls(str(name), missing=float(rule.centre) if rule else 0.0, asinh=scale)

    @property
    def dtype(self) -> np.dtype:
        far = abs(self.centre) > FLOAT32_UNITS * self.unit
        return np.dtype(object if self.categories is not None else np.float64 if far else np.float32)

    def spellings(self) -> dict[str, int]:
        """Each category's place, also in other letter cases and after a space, as training would read it."""
        known = self.categories or []
        cases = str.lower, str.upper, str.title, str.capitalize, str.strip, " {}".format, "{} ".format
        forms = np.array([spelt(each) for each in known for spelt in cases], object)
        places = zip(forms, codes_of(forms, known).tolist(), strict=True)
        others = {form: place for form, place in places if place >= 0}
        return others | {category: place for place, category in enumerate(known)}

    def places(self, cells: np.ndarray) -> np.ndarray:
        """The cells as `Encoder` takes them."""
        if self.categories is None:
            return cells.astype(np.float64)
        return pd.Series(cells).map(self.spellings()).fillna(-1).to_numpy(np.float64)

    def described(self) -> dict[str, Any]:
        """Without what is as by default."""
        usual = asdict(Column(""))
        return {key: value for key, value in asdict(self).items() if key == "name" or value != usual[key]}


class Encoder(nn.Module):
    """Its input is shaped (..., columns), with each category as its place, or as -1 if it is unknown."""

    source: Tensor
    constants: Tensor

    def __init__(self, columns: list[Column]) -> None:
        super().__init__()
        features = [
            (place, (each.centre, each.unit, each.limit, each.missing, each.asinh, level))
            for place, each in enumerate(columns)
            for level in ([math.nan] if each.categories is None else range(len(each.categories)))
        ]
        self.register_buffer("source", torch.tensor([place for place, _ in features]))
        self.register_buffer(
            "constants", torch.tensor([each for _, each in features], dtype=torch.float64).T.clone()
        )

    def forward(self, cells: Tensor) -> Tensor:
        centre, unit, limit, missing, asinh, level = self.constants.unbind()
        cells = cells.double().index_select(-1, self.source)
        numbers = (cells.where(cells.abs() < math.inf, missing) - centre) / unit
        numbers = numbers.minimum(limit).maximum(-limit).float()
        numbers = torch.where(asinh > 0, numbers.asinh(), numbers)
        return torch.where(level >= 0, (cells == level).float(), numbers)


class PictureEncoder(nn.Module):
    """Every pixel by one rule. `axes` put the channels first, or are None if there is no axis for them."""

    def __init__(self, rule: Column, axes: tuple[int, ...] | None) -> None:
        super().__init__()
        self.pixels, self.axes = Encoder([rule]), axes

    def forward(self, pictures: Tensor) -> Tensor:
        pictures = self.pixels(pictures[..., None])[..., 0]
        return (
            pictures[:, None] if self.axes is None else pictures.permute(0, *(axis + 1 for axis in self.axes))
        )
