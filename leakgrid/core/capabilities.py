"""What a model can do. A game names the capabilities that it needs, and never asks where a model came from.

A `ModelSource` inherits from each that it has. A cell whose model lacks one is `not_applicable`.
"""

from abc import abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from leakgrid.core.data import Data
from leakgrid.core.defense import TrainingDefense
from leakgrid.core.model import Model
from leakgrid.core.notice import Notice
from leakgrid.core.source import Capability, ModelSource, Plan
from leakgrid.core.stage import Artifact, Context, Stage
from leakgrid.core.trace import LoopClaim
from leakgrid.language.canaries import Planted
from leakgrid.language.model import LanguageModel
from leakgrid.language.scores import TokenScores
from leakgrid.language.texts import RenderedText
from leakgrid.language.tokenizers import Tokenizer


class Predictor(Capability):
    """It answers rows, with class probabilities or with values."""

    missing = Notice("no predictions", "it needs a model's predictions")

    @abstractmethod
    def serve(self, context: Context, dtype: torch.dtype = torch.float32) -> Model:
        """The model of the stage "model". `dtype` is the finest precision that the attack can take."""


class Differentiable(Predictor):
    """The model that it serves has a `network`, which gives gradients."""

    missing = Notice(
        "no gradients",
        "it needs gradients: audit a torch module that gives one tensor, with a score for each class",
    )


class Retrainable(Capability):
    """It is trained on the rows that a game plans, anew for each seed. So its members are known for sure."""

    missing = Notice("trained already", "it chooses the training rows, and this model is trained already")

    @abstractmethod
    def trained_with(self, defense: TrainingDefense) -> ModelSource:
        """The same network and rows under another defense, with no output defenses."""


class WithReferences(Capability):
    """Reference models can be trained like it, each on some of the candidates."""

    missing = Notice("no references", "it needs reference models")
    shares_its_recipe = True
    """The same code trained the model and its references, so they are alike without a test."""

    @abstractmethod
    def reference_stages(self, data: Data, device: torch.device) -> list[Stage]:
        """The attack's reference models. Asking for more later leaves these stages as they are."""

    @abstractmethod
    def serve_references(self, context: Context, stored: Sequence[Artifact]) -> tuple[list[Model], Tensor]:
        """The models, and booleans shaped (references, attacked rows): which rows each was trained on."""

    def attacked_rows(self, data: Data) -> Tensor | slice:
        """The candidates that the references are trained both with and without."""
        return slice(None)


class TokenScorer(Capability):
    """It is a language model, which gives the probabilities of tokens."""

    missing = Notice("no language model", "it needs a language model")
    canaries: Planted | None = None
    """Those that the user planted and trained on."""
    patterns: Sequence[str] = ()
    """What else the user counts as personal data."""
    show_personal = False

    @abstractmethod
    def language_model(self, context: Context) -> LanguageModel: ...

    @abstractmethod
    def base_model(self, context: Context) -> LanguageModel | None:
        """The model that it was fine-tuned from. `why_not_applicable` tells an attack that needs one."""

    @abstractmethod
    def texts(self, data: Data) -> Sequence[RenderedText]:
        """The candidates."""

    @abstractmethod
    def scoring_stages(self, plan: Plan, data: Data) -> dict[str, Stage]:
        """The stages that `token_scores` needs."""

    @abstractmethod
    def token_scores(self, context: Context) -> tuple[TokenScores | None, TokenScores | None]:
        """Its stored pass over the candidates, and its base's, where there is one."""


class TrainsOnText(TokenScorer, Retrainable):
    """A game can add texts of its own to the training records."""

    @abstractmethod
    def tokenizer(self, data: Data) -> Tokenizer: ...


class Traced(Capability):
    """Its training was watched. The stage "model" holds the `Trace` of every step."""

    missing = Notice("not watched", "it needs a training loop that leakgrid.watch recorded")
    claim: LoopClaim
