"""A model that leakgrid trains: the stages for it and its references, and the way back from weights."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from leakgrid.core.capabilities import Differentiable, Retrainable, TrainsOnText, WithReferences
from leakgrid.core.cell import Cell
from leakgrid.core.component import is_built_in
from leakgrid.core.data import IGNORED, Data, Grouping, Rows
from leakgrid.core.defense import Job, Preparation, TrainingDefense
from leakgrid.core.model import Model, Served, hits, in_batches
from leakgrid.core.notice import UNLEARNT, Notice
from leakgrid.core.record import CONTROL
from leakgrid.core.source import Capability, Plan
from leakgrid.core.stage import Artifact, Context, Stage
from leakgrid.core.target import Target
from leakgrid.core.utility import who_is_right
from leakgrid.language.model import LanguageModel
from leakgrid.language.texts import RenderedText
from leakgrid.language.tokenizers import Tokenizer
from leakgrid.stats.chance import beats_random_weights, follows_labels, is_unchanged
from leakgrid.targets.token_scores import BASE, OWN, LanguageSource
from leakgrid.targets.trained.groups import groupings_of
from leakgrid.targets.trained.language_models import TextTarget
from leakgrid.training.loop import weights_of
from leakgrid.utils.devices import in_stacks, stack_size
from leakgrid.utils.errors import InputError
from leakgrid.utils.seeds import derive, generator
from leakgrid.utils.subsets import halves

REFERENCES_PER_STAGE = {"cpu": 2, "cuda": 16}
"""Enough to gain from stacking them, and few enough to spread over workers."""
MOST_EXAMPLES, MOST_SCORES_KEPT = 2000, 2**16
Weights = dict[str, Tensor]


@dataclass
class TrainedSource(Differentiable, Retrainable, WithReferences):
    cell: Cell
    target: Target
    plan: Plan = field(default_factory=Plan)
    """That of the model's stage."""

    def __post_init__(self) -> None:
        if (attack := self.cell.attack.against(self.target.recipe)).settings() != self.cell.attack.settings():
            self.cell = replace(self.cell, attack=attack, shown_as=self.cell.names)

    @property
    def _trained(self) -> Target:
        return self.target.under(self.cell.training.name)

    def lacks(self, capability: type[Capability]) -> Notice | None:
        if capability is Retrainable and self.target.finished:
            return capability.missing
        return super().lacks(capability)

    def trained_with(self, defense: TrainingDefense) -> "TrainedSource":
        return replace(self, cell=replace(self.cell, training=defense, outputs=()))

    def why_not_applicable(self, data: Data) -> Notice | None:
        training, attack = self.cell.training, self.cell.attack
        if training.needs_pretrained and not self.target.pretrained:
            wording = "{defense} adapts a pretrained model that is fine-tuned, and {target} fine-tunes none"
            return Notice("not pretrained", wording, defense=training.name, target=self.target.name)
        if attack.generic_references:
            return Notice("not given", "stand-ins are for a given model whose training cannot be repeated")
        reason = self.target.why_not_applicable(training.name, attack) or training.why_not_applicable(data)
        return Notice.of(reason) if reason else None

    def model_stage(self, plan: Plan, data: Data) -> Stage:
        training, self.plan = self.cell.training, plan
        self.target.check(data)
        training.check(data, plan.row_count(data), self.target.recipe)
        identity, inputs = self._identity(data) | {"plan": plan.identity()}, {}
        if preparation := training.preparation():
            work = partial(self._prepare, plan, preparation)
            inputs["prepared"] = Stage("prepare", identity | {"preparation": preparation.identity()}, work)
        return Stage("train", identity | {"defense": training.identity()}, partial(self._train, plan), inputs)

    def reference_stages(self, data: Data, device: torch.device) -> list[Stage]:
        identity = self._identity(data) | {"defense": self.cell.training.identity()}
        count = self.cell.attack.reference_count
        return [
            Stage("references", identity | {"numbers": ends}, partial(self._train_references, range(*ends)))
            for ends in pairwise([*range(0, count, REFERENCES_PER_STAGE[device.type]), count])
        ]

    def serve(self, context: Context, dtype: torch.dtype = torch.float32) -> Served:
        rows = partial(self.plan.rows, context.data, self.cell.seed_for("plan"))
        return self._served(context, context.inputs["model"].tensors, rows)

    def serve_references(self, context: Context, stored: Sequence[Artifact]) -> tuple[list[Model], Tensor]:
        weights = [
            {key: stack[place] for key, stack in stage.tensors.items()}
            for stage in stored
            for place in range(stage.info["models"])
        ]
        included = self._included(context.data, len(weights))
        members = [partial(context.data.private.__getitem__, mask) for mask in included]
        return [self._served(context, own, members[n], n) for n, own in enumerate(weights)], included

    def utility(self, context: Context) -> dict[str, Any]:
        return self._trained.utility(self.serve(context), context.data)

    def groupings(self, data: Data) -> Sequence[Grouping]:
        return groupings_of(self.target, data)

    def on_evaluation_rows(self, context: Context) -> Artifact:
        data = context.data
        if data.kind == "text" or data.task != "classification":
            return Artifact()
        answers = in_batches(self.serve(context), data.evaluation.inputs).cpu()
        details = who_is_right(hits(answers, data.evaluation.labels), data, self.groupings(data))
        return Artifact({"answers": answers[: MOST_SCORES_KEPT // len(data.classes)]}, dict(details))

    def _identity(self, data: Data) -> dict[str, Any]:
        """All that decides a trained model, but for its rows and its defense."""
        target, seed = self._trained, self.cell.seed_for("training")
        network = {
            "target": target.identity(),
            "outline": target.outline(data),
            "hides_public_labels": self._hides_public_labels(data),
        }
        return network | {"data": data.digest, "seed": seed}

    def _hides_public_labels(self, data: Data) -> bool:
        """An entry that learnt from them would be accurate, and leak nothing, with no merit of its own."""
        return self.cell.in_protocol and not is_built_in(type(self.cell.training)) and data.kind != "text"

    def _included(self, data: Data, references: int) -> Tensor:
        seed = self.cell.seed_for("references")
        return halves(len(data.private), references, seed, data.pinned, data.persons)

    def _served(
        self, context: Context, weights: Weights, members: Callable[[], Rows], reference: int | None = None
    ) -> Served:
        with torch.random.fork_rng([]):
            network = self._build(context.data)
        try:
            network.load_state_dict(weights)
        except RuntimeError:
            fault = "trained another network than job.network(); give yours in its replace_network"
            raise InputError(f"{self.cell.training.name} {fault}") from None
        bare, outside = Served(network.to(context.device)), context.data.public or context.data.evaluation

        def answers(rows: Rows) -> Tensor:
            return in_batches(bare, rows[torch.randperm(len(rows))[:MOST_EXAMPLES]].inputs)

        filters = self.cell.filters(context, reference, lambda: (answers(members()), answers(outside)), bare)
        return Served(network, filters)

    def _build(self, data: Data) -> nn.Module:
        return self.cell.training.replace_network(self._trained.build(data), data.shape, len(data.classes))

    def _planned(self, plan: Plan, data: Data) -> Rows:
        rows = plan.rows(data, self.cell.seed_for("plan"))
        return rows[self._mixed(torch.arange(len(rows)))] if plan.plants or data.pinned else rows

    def _mixed(self, places: Tensor) -> Tensor:
        """Canaries are added last, where a defense could pick them out."""
        return places[torch.randperm(len(places), generator=generator(self.cell.seed_for("plan"), "mixed"))]

    def _job(self, rows: Rows, context: Context) -> Job:
        data, public = context.data, context.data.declared_public
        if self._hides_public_labels(data):
            public = public.relabelled(torch.zeros_like(public.labels))
        return Job(
            build=lambda: self._build(data),  # A `partial` would hand the defense all of the data.
            recipe=self._trained.recipe,
            kind=data.kind,
            rows=rows,
            public=public,
            classes=len(data.classes),
            seed=self.cell.seed_for("training"),
            device=context.device,
            prepared=context.inputs.get("prepared"),
            published=data.published,
        )

    def _prepare(self, plan: Plan, preparation: Preparation, context: Context) -> Artifact:
        return preparation.run(self._job(self._planned(plan, context.data), context))

    def _train(self, plan: Plan, context: Context) -> Artifact:
        seed = self.cell.seed_for("plan")
        history = _History(lambda network, epoch: plan.observe(network, epoch, context.data, seed))
        job = self._job(self._planned(plan, context.data), context)
        trained = self.cell.training.train(replace(job, after_epoch=history))
        if trained.guarantee and context.data.withheld and not self.cell.training.gives_guarantee:
            raise InputError(
                f"{self.cell.training.name} gives a guarantee, but its data took scales from private rows; "
                "set gives_guarantee = True on its class"
            )
        warning = trained.warning or self._learnt_nothing(trained.network, job)
        canaries = plan.plants or bool(context.data.pinned)
        info = {
            "guarantee": (guarantee := trained.guarantee_on(context.data)) and guarantee.model_dump(),
            "metrics": trained.metrics,
            "details": trained.details | {"history": history.figures},
            "warning": warning and asdict(Notice.of(warning)),
            "training": {"share": plan.share, "canaries": canaries, "rows": len(job.rows)},
        }
        return Artifact(weights_of(trained.network), info)

    def _learnt_nothing(self, network: nn.Module, job: Job) -> Notice | None:
        """A fault in the training leaves a model that leaks nothing, and says nothing of the mended one."""
        each = job.rows.labels[0].numel()
        some = torch.randperm(len(job.rows), generator=generator(job.seed, "chance"))
        rows = job.rows[some[: math.ceil(MOST_EXAMPLES / each)]]
        kept = rows.labels.flatten() != IGNORED
        classes, labels = rows.labels.flatten()[kept].unique(return_inverse=True)
        if self.cell.training.name == CONTROL or len(classes) == 1:
            return None

        def answers(model: Served) -> np.ndarray:
            scores = in_batches(lambda inputs: model(inputs)[..., classes], rows.inputs)
            return scores.flatten(0, -2)[kept].double().numpy(force=True)

        found, initial = answers(Served(network)), answers(Served(job.network()))
        if np.array_equal(found, initial) if self.target.pretrained else is_unchanged(found, initial):
            wording = "the training left the model as it was; check that its weights get gradients"
            return Notice(UNLEARNT, wording)
        if follows_labels(found, labels.numpy()) and beats_random_weights(found, labels.numpy()):
            return None
        wording = "the model does no better than chance on its own members; check its inputs and its training"
        return Notice(UNLEARNT, wording)

    def _train_references(self, numbers: range, context: Context) -> Artifact:
        seed, job = self.cell.seed_for("references"), self._job(context.data.private, context)
        included, defense = self._included(context.data, numbers.stop), self.cell.training
        planted = bool(context.data.pinned)
        # The rows of all the references together would show a plug-in which are canaries.
        kind = TrainingDefense if planted and not is_built_in(type(defense)) else type(defense)

        def train(stack: Sequence[int]) -> list[Weights]:
            subsets = [included[number].nonzero()[:, 0] for number in stack]
            subsets = list(map(self._mixed, subsets)) if planted else subsets
            seeds = [derive(seed, "model", number) for number in stack]
            return list(map(weights_of, kind.train_references(defense, job, subsets, seeds)))

        parameters = sum(parameter.numel() for parameter in job.network().parameters())
        activations = 100 * job.recipe.batch_size * job.rows[:1].inputs.numel()
        models = in_stacks(numbers, stack_size(4 * (6 * parameters + activations), context.device), train)
        stacked = {key: torch.stack([model[key] for model in models]) for key in models[0]}
        return Artifact(stacked, {"models": len(models)})


class _History:
    """The figures that a game takes after each epoch. They are saved with the training's progress."""

    def __init__(self, observe: Callable[[nn.Module, int], Mapping[str, Any] | None]) -> None:
        self._observe = observe
        self.figures: list[dict[str, Any]] = []

    def __call__(self, network: nn.Module, epoch: int) -> None:
        if figures := self._observe(network, epoch):
            self.figures.append({"epoch": epoch, **figures})

    def state_dict(self) -> dict[str, Any]:
        return {"figures": self.figures}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.figures = state["figures"]


@dataclass
class TrainedLanguageSource(TrainedSource, LanguageSource, TrainsOnText):
    target: TextTarget

    def why_not_applicable(self, data: Data) -> Notice | None:
        if "a base model" in self.cell.attack.text_access and not self.target.pretrained:
            wording = "it needs a base model, and {target} is trained from nothing"
            return Notice("no base model", wording, target=self.target.name)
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
        if self.target.pretrained:
            identity = {"data": data.digest, "target": self.target.identity()}
            stages |= self._scoring_stage(BASE, slice(0, None), identity)
        return stages
