"""The robust membership inference attack (Zarifzadeh, Liu and Shokri, 2024)."""

import logging
from typing import ClassVar, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from leakgrid.attacks.membership.calibrated import CalibratedAttack, mean_where
from leakgrid.attacks.membership.signals import BISECTIONS, SignalReader
from leakgrid.core.attack import Allowance
from leakgrid.core.model import Predict
from leakgrid.core.oracle import Oracle
from leakgrid.games.membership.attack import MembershipChallenge
from leakgrid.training.augmentation import view_count


class Rmia(CalibratedAttack):
    """Does the model favour the row, against its references, more than it favours outside rows? (RMIA)

    Without a population, the candidates stand in for one.
    """

    name = "rmia"

    gamma: float = Field(1.0, gt=0, description="By what factor a row must beat a population row.")
    slope: float = Field(
        0.3, ge=0, le=1, description="The paper's a: offline, how in-models follow out-models."
    )
    temperature: float = Field(2.0, gt=0, description="Softens the probabilities; 1 leaves them as they are.")

    @model_validator(mode="after")
    def _slope_is_for_offline(self) -> Self:
        if self.mode == "online" and "slope" in self.model_fields_set:
            logging.getLogger(__name__).warning("rmia: slope has no effect unless mode is offline.")
        return self

    @property
    def clears(self) -> tuple[str, ...]:
        return super().clears if 1 <= self.temperature <= 4 else ()

    def budget(self, candidates: int, population: int) -> int:
        return (candidates + population) * (1 + view_count(self.augment)) * (1 + BISECTIONS * self.alter)

    def score(self, oracle: Oracle, challenge: MembershipChallenge) -> Tensor:
        assert challenge.included is not None
        count, included = len(challenge.candidates), challenge.included.cpu()
        rows = challenge.candidates + challenge.population if challenge.population else challenge.candidates
        reader = SignalReader(rows, oracle, self.alter, challenge.masked, challenge.typical)
        models: list[Predict] = [oracle, *challenge.references]
        log_odds = reader.of_each(models)[..., -1:]
        if others := view_count(self.augment):
            log_odds = log_odds.lerp(
                reader.over_other_views(models, self.augment)[..., -1:], others / (others + 1)
            )
        target, references = ((each / self.temperature).sigmoid() for each in (log_odds[0], log_odds[1:]))

        outside = torch.cat([mean_where(references[:, :count], ~included), references[:, count:].mean(0)])
        if self.mode == "offline":
            usual = ((1 + self.slope) * outside + 1 - self.slope) / 2
        else:
            usual = (torch.cat([mean_where(references[:, :count], included), outside[count:]]) + outside) / 2
        ratios = (target / usual.clamp(min=1e-300))[:, 0]
        population = (ratios[count:] if challenge.population else ratios).sort().values
        beaten = torch.searchsorted(self.gamma * population, ratios[:count])
        # The ratio breaks ties, or the surest members would tie above the population with any non-member.
        return (beaten + ratios[:count].log().asinh().sigmoid()) / (len(population) + 1)


class StandIns(Rmia):
    """Small networks learn which rows are hard. A given model that is sure of one has probably seen it."""

    name = "stand-ins"
    generic_references = True  # For a model whose training cannot be repeated.
    clears: ClassVar[tuple[str, ...]] = ()

    references: int = Field(4, le=64, description="Small networks to train.")
    alter: bool = Field(False, description="They cannot answer for altered rows, so this stays false.")

    @property
    def knowledge(self) -> str:
        return f"{self.references} generic reference models"

    def allowed(self, allowance: Allowance) -> Self:
        return self.unaltered()
