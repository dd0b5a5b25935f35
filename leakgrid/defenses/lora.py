"""Low-rank adaptation (Hu et al., 2022), which is often hoped to memorise less."""

import warnings
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

from pydantic import Field
from torch import nn

from leakgrid.core.data import Data
from leakgrid.core.defense import Job
from leakgrid.core.recipe import Recipe
from leakgrid.defenses.plain import Plain
from leakgrid.language.checkpoint import NEEDS_EXTRA
from leakgrid.utils.errors import InputError


class Lora(Plain):
    """Train only a low-rank change to a pretrained model's linear layers. Gives no formal guarantee."""

    name = "lora"
    headline = ("rank",)
    needs_pretrained = True

    rank: int = Field(8, ge=1, le=1024, description="Of the change to each layer.")
    learning_rate: float = Field(1e-3, gt=0, description="In place of the target's, which would be too low.")

    def check(self, data: Data, rows: int, recipe: Recipe) -> None:
        if not find_spec("peft"):
            raise InputError(NEEDS_EXTRA)

    def adjust(self, job: Job) -> Job:
        recipe = replace(job.recipe, learning_rate=self.learning_rate)
        return replace(job, build=partial(self._adapted, job), recipe=recipe)

    def finish(self, network: Any) -> nn.Module:
        network.model = network.model.merge_and_unload()
        return network

    def _adapted(self, job: Job) -> nn.Module:
        import peft

        network: Any = job.build()
        config = peft.LoraConfig(r=self.rank, lora_alpha=2 * self.rank, target_modules="all-linear")
        with warnings.catch_warnings(action="ignore"):  # It says that it transposes GPT-2's layers.
            network.model = peft.get_peft_model(network.model, config)
        return network
