"""Rows that a model can fit only by memorising them. They are made of public rows."""

from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor

from leakgrid.core.data import Data, Rows
from leakgrid.utils.seeds import generator

KINDS = ("mislabelled", "duplicated", "out-of-distribution")
ROWS_PER_CANARY = 40
FEWEST, USUAL_LEAST, MOST = 20, 50, 500
"""Of each kind."""
PUBLIC_ROWS_PER_CANARY = 4
"""Two kinds use up a public row each, and half of those rows are left to the attacks and the defenses."""


@dataclass(frozen=True, eq=False)
class Planted(Data):
    """The private rows are the ordinary ones, then each kind of canary, then the duplicates' originals."""

    @property
    def each(self) -> int:
        """Canaries of each kind."""
        return self.pinned

    @property
    def ordinary(self) -> slice:
        return slice(len(self.private) - (len(KINDS) + 1) * self.each)

    @property
    def canaries(self) -> slice:
        return slice(self.ordinary.stop, len(self.private) - self.each)

    @property
    def kinds(self) -> dict[str, slice]:
        starts = {kind: self.ordinary.stop + place * self.each for place, kind in enumerate(KINDS)}
        return {kind: slice(start, start + self.each) for kind, start in starts.items()}


@dataclass(frozen=True)
class Planting:
    seed: int

    def __call__(self, data: Data) -> Data:
        """The same data if it is text, or has too few public rows."""
        wanted = min(max(len(data.private) // ROWS_PER_CANARY, USUAL_LEAST), MOST)
        count, classes = min(wanted, len(data.public) // PUBLIC_ROWS_PER_CANARY), len(data.classes)
        if data.kind == "text" or count < FEWEST:
            return data
        draws = generator(self.seed, "canaries")
        order = torch.randperm(len(data.public), generator=draws)
        real = data.public[order[: 2 * count]]
        wrong = (real.labels + torch.randint(1, classes, (len(real),), generator=draws)) % classes
        strange = Rows(_strange(data, count, draws), torch.randint(classes, (count,), generator=draws))
        added = Rows(real.inputs, wrong) + strange + real[count:]
        numbers = torch.arange(len(added))
        planted = Planted(**{each.name: getattr(data, each.name) for each in fields(Data)})
        return replace(
            planted,
            private=data.private + added,
            public=data.public[order[2 * count :].sort().values],
            pinned=count,
            # Each canary is a person of its own.
            persons=None if data.persons is None else torch.cat([data.persons, numbers]),
            hashes=None if data.hashes is None else torch.cat([data.hashes, numbers]),
        )


def _strange(data: Data, count: int, draws: torch.Generator) -> Tensor:
    """Every value is drawn by itself, mostly near an end of its range. No real row looks like that."""
    inputs = data.public.inputs
    low, high = inputs.aminmax(dim=0) if data.kind == "table" else inputs.aminmax()
    share = (torch.pi / 2 * torch.rand(count, *data.shape, generator=draws)).sin().square()
    return low + share * (high - low)
