"""A language model that leakgrid trains."""

from dataclasses import dataclass
from typing import cast

from leakgrid.core.capabilities import TrainsOnText
from leakgrid.core.data import IGNORED, Data
from leakgrid.core.notice import Notice
from leakgrid.core.source import Plan
from leakgrid.core.stage import Context, Stage
from leakgrid.language.model import LanguageModel
from leakgrid.language.texts import RenderedText
from leakgrid.language.tokenizers import Tokenizer
from leakgrid.targets.text.source import BASE, OWN, LanguageSource
from leakgrid.targets.text.target import TextTarget
from leakgrid.targets.trained.source import TrainedSource


@dataclass
class TrainedLanguageSource(TrainedSource, LanguageSource, TrainsOnText):
    target: TextTarget

    def why_not_applicable(self, data: Data) -> Notice | None:
        if "a base model" in self.cell.attack.text_access and not self.target.pretrained:
            return Notice(
                "no base model",
                "it needs a base model, and {target} is trained from nothing",
                target=self.target.name,
            )
        return super().why_not_applicable(data)

    def language_model(self, context: Context) -> LanguageModel:
        return cast(LanguageModel, self.serve(context).network)

    def base_model(self, context: Context) -> LanguageModel | None:
        return self.target.build(context.data).to(context.device).eval() if self.target.pretrained else None

    def tokenizer(self, data: Data) -> Tokenizer:
        return self.target.tokenizer(data)

    def texts(self, data: Data) -> list[RenderedText]:
        records = (row[row != IGNORED].tolist() for row in data.private.labels)
        return [RenderedText.whole("".join(data.classes[t] for t in tokens), tokens) for tokens in records]

    def scoring_stages(self, plan: Plan, data: Data) -> dict[str, Stage]:
        stages = self._scoring_stage(OWN, slice(0, None), {}, model=self.model_stage(plan, data))
        identity = {"data": data.digest, "target": self.target.identity()}
        return stages | (
            self._scoring_stage(BASE, slice(0, None), identity) if self.target.pretrained else {}
        )
