"""The contract through which games reach a given language model, and the texts that come with one."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

from torch import Tensor, nn

from leakgrid.core.data import IGNORED, Data, FinishedData
from leakgrid.core.model import Model
from leakgrid.core.planted import Planted
from leakgrid.core.readings import Readings
from leakgrid.core.texts import Passage, Text

NEEDS_TEXTS = "it needs texts: give --members and --non-members"


class TextModel(Model):
    filters = ()
    name: str
    reads = True
    """It gives the log-probabilities of a text that it is sent. Some servers only write."""
    steps = True
    """It has a `network`, which gives every next token's probability."""

    @abstractmethod
    def spell(self, text: Text) -> Passage:
        """The text as training gave it to the model."""

    @abstractmethod
    def read(self, passages: Sequence[Passage]) -> Readings: ...

    def complete(self, prompts: Sequence[tuple[Passage, int]]) -> list[str]:
        """For a model without `steps`: what it writes greedily after each text, in at most so many tokens."""
        raise TypeError(f"{self.name} is read, and need not write")

    @property
    def network(self) -> nn.Module:
        raise TypeError(f"{self.name} gives no whole distributions")

    def after(self, lead: Passage) -> nn.Module:
        """Its network, for which every record opens with the lead."""
        return self.network

    def probabilities(self, inputs: Tensor) -> Tensor:
        raise TypeError("a language model has no classes")


@dataclass(frozen=True, eq=False)
class TextData(FinishedData):
    """The texts of a given language model. Its rows hold only their numbers."""

    passages: Sequence[Passage] = field(kw_only=True)
    planted: Planted | None = field(kw_only=True)
    patterns: Sequence[str] = field(kw_only=True)
    """What else the user counts as personal data."""
    show_personal: bool = field(kw_only=True)


def passages_of(data: Data) -> Sequence[Passage]:
    """The candidates of any data set of text."""
    if isinstance(data, TextData):
        return data.passages
    rows = (row[row != IGNORED].tolist() for row in data.private.labels)
    return [Passage.whole("".join(data.classes[token] for token in row)) for row in rows]


def planted_in(data: Data) -> Planted | None:
    return data.planted if isinstance(data, TextData) else None
