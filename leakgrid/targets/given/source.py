"""A given model and its references as games see them, and the stages of their cell."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from statistics import fmean
from typing import Any, ClassVar, NoReturn

import numpy as np
import torch
from torch import Tensor, nn

from leakgrid.core.attack import Allowance
from leakgrid.core.capabilities import Differentiable, WithReferences
from leakgrid.core.cell import Cell
from leakgrid.core.data import Data, Rows
from leakgrid.core.metric import ACCURACY, MEMBER_ACCURACY, MEMBER_R2, R2
from leakgrid.core.model import Filters, Model, in_batches
from leakgrid.core.notice import Notice
from leakgrid.core.source import Capability, Description, Plan
from leakgrid.core.stage import Artifact, Context, Stage
from leakgrid.models.adapters.estimator import Clones
from leakgrid.models.answer_cache import row_keys
from leakgrid.readers.encoding import are_documents
from leakgrid.readers.examples import Inputs
from leakgrid.stats.chance import r_squared
from leakgrid.targets.given.loaded import LoadedModel
from leakgrid.targets.given.references import Design, answers_of, as_served, generic_references
from leakgrid.targets.given.rows import GivenData, are_tokens
from leakgrid.targets.given.target import why_not_trained_with
from leakgrid.utils.errors import InputError

NEEDS_TRAINING = Notice(
    "no references",
    "it needs reference models, trained as this one was: give --train FILE.py:FUNCTION (train= in Python), "
    "or audit a scikit-learn estimator itself, whose clones serve",
    options=["--train"],
)
NEEDS_QUERIES = Notice(
    "no queries",
    "it needs queries of its own: give --inversion-queries {suggested_queries}",
    suggested_queries=32_000,
    options=["--inversion-queries"],
)
SMALL_LEAF = 10


@dataclass(eq=False)
class GivenModel(Model):
    """Its answers for the candidates are known. Only rows that an attack makes up reach the model itself."""

    data: GivenData
    known: Tensor
    ask: Callable[[Inputs], np.ndarray]
    filters: Filters
    dtype: torch.dtype = torch.float64
    logits: np.ndarray | None = None
    white_box: Callable[[], nn.Module] | None = None
    device: torch.device | str = "cpu"

    @property
    def network(self) -> nn.Module:
        if self.white_box is None:
            raise TypeError("this model gives no gradients")
        return self.white_box()

    def probabilities(self, inputs: Tensor) -> Tensor:
        places = self.data.find(inputs)
        scores = self.known[places]
        if (new := places < 0).any():
            scores[new] = torch.from_numpy(self.ask(self.data.codec.decode(inputs[new])))
        return scores.to(inputs.device, self.dtype)

    def defended(self, scores: Tensor, inputs: Tensor) -> Tensor:
        if self.filters and are_tokens(inputs):
            inputs = self.data.candidates.inputs[self.data.find(inputs)].to(inputs.device)
        return super().defended(scores, inputs)

    def on_own_rows(self, inputs: Inputs) -> Tensor:
        """For rows in the user's own form, which may hold words."""
        if self.data.codec.numeric:
            rows = self.data.codec.encode(inputs, inputs.shape[0])
        else:  # An output defense gets a number that stands for each row.
            rows = torch.from_numpy((row_keys(inputs) % 2**32).astype(np.float64))[:, None]
        scores = torch.from_numpy(self.ask(inputs)).to(self.device, self.dtype)
        return self.defended(scores, rows.to(self.device))

    def whole_answer(self, inputs: Tensor) -> Tensor:
        if self.logits is None or self.filters or ((places := self.data.find(inputs)) < 0).any():
            return self(inputs)
        return torch.from_numpy(self.logits[places.numpy()]).to(inputs.device, self.dtype)


class GivenSource(Differentiable, WithReferences):
    local: ClassVar[bool] = True

    def __init__(self, cell: Cell, loaded: LoadedModel) -> None:
        self._loaded, self._data, options = loaded, loaded.data, loaded.options
        cheap = loaded.model is not None and loaded.model.free and self._data.kind == "images"
        spare = (loaded.spare_rows - loaded.planned_rows) / len(self._data.members) if cheap else 0
        allowance = Allowance(options.references, options.inversion_queries, spare, loaded.count_values)
        attack = cell.attack.allowed(allowance)
        self.cell = replace(cell, attack=attack, shown_as=cell.names)
        self._has_own_references = bool(attack.reference_count) and not attack.generic_references
        self._new_rows = attack.made_up_rows(len(self._data.members))
        self._references_are_set = "references" in cell.attack.model_fields_set
        self.shares_its_recipe = loaded.given.sweep is not None

    @cached_property
    def _design(self) -> Design:
        return Design(self._data, self._loaded.options.trained_on, self.cell.seed)

    def lacks(self, capability: type[Capability]) -> Notice | None:
        model = self._loaded.model
        if capability is Differentiable and not (model and model.has_gradients(self._data.predictions)):
            return capability.missing
        return self._lack_of_references() if capability is WithReferences else super().lacks(capability)

    def why_not_applicable(self, data: Data) -> Notice | None:
        loaded = self._loaded
        if reason := why_not_trained_with(self.cell.training.name, "its figures are read against chance"):
            return reason
        if self.cell.attack.made_up_rows(0) and loaded.options.inversion_queries == 0:
            return NEEDS_QUERIES
        if self._new_rows <= (left := loaded.spare_rows - loaded.planned_rows):
            return None
        if loaded.model is None:
            return Notice("no model", "it alters rows, and a table of predictions has no model to ask")
        wording = "it needs {needed:,} queries, and {left:,} of the budget are left"
        return Notice("over budget", wording, needed=self._new_rows, left=left)

    def model_stage(self, plan: Plan, data: Data) -> Stage:
        self._loaded.planned_rows += self._new_rows
        if self._has_own_references and self._loaded.recipe and self.cell.attack.makes_up_rows:
            self._loaded.recipe.keeps_models = True
        identity = {"data": data.digest, "answers": self._loaded.answers_digest}
        return Stage("given", identity, _untrained_here, local=True)

    def attack_identity(self) -> dict[str, Any]:
        return {"model": self._loaded.content_digest} if self.cell.attack.makes_up_rows else {}

    def attacked_rows(self, data: Data) -> Tensor | slice:
        return self._design.attacked_rows if self._has_own_references else slice(None)

    def reference_stages(self, data: Data, device: torch.device) -> list[Stage]:
        count, recipe, seed = self.cell.attack.reference_count, self._loaded.recipe, self.cell.seed
        identity = {"data": data.digest, "seed": seed}
        if not (self._has_own_references and recipe):
            work = partial(generic_references, count, seed)
            return [Stage("stand-ins", identity | {"count": count}, work)] if count else []
        identity |= {"recipe": recipe.identity, "trained_on": recipe.trained_on}
        works = [partial(recipe.reference, number, seed) for number in range(count)]
        return [Stage("reference", identity | {"number": number}, work) for number, work in enumerate(works)]

    def serve(self, context: Context, dtype: torch.dtype = torch.float32) -> GivenModel:
        predictions, device = self._data.predictions, context.device

        def ask(inputs: Inputs) -> np.ndarray:
            return as_served(self._loaded.queries.answers(inputs), predictions.kind, predictions)

        known = torch.from_numpy(np.require(predictions.probabilities, requirements="W"))
        white_box = partial(self._white_box, device)
        filters = self._filters(context, None, known, self._data.members)
        return GivenModel(self._data, known, ask, filters, dtype, predictions.logits, white_box, device)

    def serve_references(self, context: Context, stored: Sequence[Artifact]) -> tuple[list[Model], Tensor]:
        if self._has_own_references:
            known = [reference.tensors["probabilities"] for reference in stored]
            if all(torch.equal(table, known[0]) for table in known):
                raise InputError(
                    "reference models trained on different rows gave the same answers, so the training "
                    "ignores its rows, as a frozen or prefit estimator does; give --train"
                )
            included = torch.stack([self._design.included(number) for number in range(len(stored))])
            stages = self.reference_stages(self._data, context.device)
            asks = [self._asking(stage.key, number, stored[number]) for number, stage in enumerate(stages)]
        else:
            known, included = list(stored[0].tensors["probabilities"]), stored[0].tensors["included"]
            asks = [_refuse_altered_rows] * len(known)
        filters = [self._filters(context, n, table, included[n]) for n, table in enumerate(known)]
        return [GivenModel(self._data, *each) for each in zip(known, asks, filters, strict=True)], included

    def _filters(self, context: Context, reference: int | None, known: Tensor, inside: Tensor) -> Filters:
        rows = slice(None) if reference is None else self.attacked_rows(self._data)
        return self.cell.filters(context, reference, lambda: (known[rows][inside], known[rows][~inside]))

    def utility(self, context: Context) -> dict[str, Any]:
        model = self.serve(context, torch.float64)
        others, members = self._data.evaluation, self._data.private
        if self._data.task != "regression":
            return {ACCURACY.column: model.accuracy(others), MEMBER_ACCURACY.column: model.accuracy(members)}

        def fit(rows: Rows) -> float:
            predicted = in_batches(model, rows.inputs.to(context.device)).cpu()
            return float(r_squared(predicted, rows.labels).mean())

        return {R2.column: fit(others), MEMBER_R2.column: fit(members)}

    def describe(self, stages: Sequence[Mapping[str, Any]]) -> Description:
        retried = 0 if self._new_rows else self._loaded.retried_rows
        found = self._facts(), self._warning(stages), self._loaded.stored_rows, self._leaves()
        return Description(*found, retried, gives_labels=self._data.predictions.kind == "labels")

    def _facts(self) -> dict[str, str]:
        data, loaded = self._data, self._loaded
        rows = f"{len(data.private):,} members, {len(data.evaluation):,} non-members"
        facts = data.predictions.facts | {"Rows": rows, "Outputs": data.predictions.kind}
        if loaded.released:
            found = "some: see the warning" if loaded.stored_rows else "none found"
            facts["Training rows in its file"] = found
        if leaves := self._leaves():
            facts["Leaves of its trees"] = (
                f"{leaves['small_leaves']:,} of {leaves['leaves']:,} hold fewer than {SMALL_LEAF} people; "
                f"the smallest holds {leaves['smallest_leaf']:,}"
            )
        if self._has_own_references and loaded.recipe and not self._lack_of_references():
            attacked_rows = len(self._design.attacked_rows) - len(data.evaluation)
            sample = f"; {attacked_rows:,} of the members are attacked" * (attacked_rows < len(data.private))
            facts["Reference models"] = f"each trained on {self._design.rows_each:,} rows{sample}"
        return facts | ({"Rows sent to the model": f"{loaded.queries.meter.used:,}"} if loaded.model else {})

    def _leaves(self) -> dict[str, float]:
        if (sizes := self._loaded.leaf_sizes) is None or not len(sizes):
            return {}
        small = int((sizes < SMALL_LEAF).sum())
        return {"leaves": len(sizes), "small_leaves": small, "smallest_leaf": int(sizes.min())}

    def _warning(self, stages: Sequence[Mapping[str, Any]]) -> Notice | None:
        trained_on = self._loaded.options.trained_on
        if self._has_own_references and trained_on and self._design.rows_each < 0.9 * trained_on:
            return Notice(
                "small references",
                "the reference models train on {each:,} rows and the model did on {trained_on:,}, which "
                "weakens the attack; give more members or more non-members",
                each=self._design.rows_each,
                trained_on=trained_on,
            )
        recipe = self._loaded.recipe if self._has_own_references else None
        if recipe and isinstance(recipe.train, Clones) and recipe.train.warning:
            return recipe.train.warning
        sizes = [size for info in stages if (size := info.get("training_size"))]
        own = self._loaded.model and sizes and self._loaded.model.training_size()
        if own and not 0.9 * min(sizes) <= own <= max(sizes) / 0.9:
            return Notice(
                "other training size",
                "by its own count, the model trained on {ratio:.1f} times as many rows as the reference "
                "models; give exactly its training rows as members, or say with --trained-on that these are"
                " a sample",
                ratio=own / fmean(sizes),
            )
        return None

    def _lack_of_references(self) -> Notice | None:
        if self._loaded.all_rows is None:
            train = self._has_own_references
            wording = "it needs the model and its rows: give --members and --non-members"
            options = ["--members", "--non-members"] + ["--train"] * train
            return Notice("no model", wording + ", and --train" * train, options=options)
        if self._loaded.options.references == 0 and not self._references_are_set:
            wording = "it needs reference models, and --references is 0"
            return Notice("no references", wording, options=["--references"])
        if self._has_own_references:
            return None if self._loaded.recipe else NEEDS_TRAINING
        if are_documents(self._loaded.all_rows.inputs):
            wording = "it needs rows that a small network can take, and these are documents"
            return Notice("other data", wording)
        return None

    def _white_box(self, device: torch.device) -> nn.Module:
        assert self._loaded.model is not None
        self._loaded.queries.meter.charge(self._new_rows)  # They go to a copy, past the meter.
        network = self._loaded.model.logits_network(self._data.codec.restore, self._data.predictions.kind)
        return network.to(device)

    def _asking(self, key: str, number: int, stored: Artifact) -> Any:
        """A reference of an earlier run is trained again only for made-up rows that it was not asked then."""
        recipe = self._loaded.recipe
        assert recipe is not None
        model = cache(lambda: stored.live or recipe.fit(self._data, number, self.cell.seed))

        def ask(inputs: Inputs) -> np.ndarray:
            answer_cache, keys = self._loaded.answer_cache(key), row_keys(inputs)
            if not answer_cache.holds(keys).all():
                answer_cache.add(keys, answers_of(model(), inputs))
            return as_served(answer_cache.answers(keys), stored.info["kind"], self._data.predictions)

        return ask


def _refuse_altered_rows(inputs: Inputs) -> NoReturn:
    raise ValueError("stand-ins cannot answer for altered rows")


def _untrained_here(context: Context) -> Artifact:
    return Artifact(info={"guarantee": None, "metrics": {}, "details": {}, "warning": None})
