"""The game holds the secrets and ranks them, since pruning needs them. The attack is extraction."""

import bz2
import math
from dataclasses import asdict
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from leakgrid.benchmark.cell import Cell
from leakgrid.benchmark.games.exposure.canaries import Canaries
from leakgrid.benchmark.games.exposure.ranking import check_countable, measure
from leakgrid.benchmark.games.game import Game
from leakgrid.benchmark.models import serve
from leakgrid.benchmark.stage import Context
from leakgrid.core.artifact import Artifact
from leakgrid.core.data import IGNORED, Data, DataKind
from leakgrid.core.errors import InputError
from leakgrid.core.exposure import ExtractionAttack
from leakgrid.core.language import TextOracle, Vocabulary
from leakgrid.targets.text.target import TextTarget

_CANDIDATES_PER_SECRET = 4
_LARGEST_COMPRESSED = 5_000_000


class ExposureGame(Game):
    name: ClassVar[str] = "exposure"
    reads: ClassVar[tuple[DataKind, ...]] = ("text",)

    def __init__(self, cell: Cell) -> None:
        super().__init__(cell)
        assert isinstance(cell.attack, ExtractionAttack)
        self.rules = cell.attack

    def objection(self, data: Data) -> str | None:
        if not isinstance(self.cell.target, TextTarget):
            return "exposure needs a language model"
        if self.cell.outputs:
            return (
                "output defenses filter a classifier's scores, and have no meaning for a language model here"
            )
        return None

    def plan(self) -> Canaries:
        assert isinstance(self.cell.target, TextTarget)
        inserted = sorted(self.rules.insertions * self.rules.canaries)
        insertions = (*inserted, *[0] * self.rules.controls)
        return Canaries(target=self.cell.target, format=self.rules.format, insertions=insertions)

    def check(self, data: Data) -> None:
        plan, form = self.plan(), self.rules.form
        vocabulary, window = plan.target.vocabulary(data), plan.target.window
        characters = sorted(set("".join(form.slots)))
        for character, tokens in zip(characters, vocabulary.encode(characters), strict=True):
            if not vocabulary.decode(tokens).endswith(character):
                raise InputError(
                    f"the format has a character that {plan.target.name} cannot read: {character!r}"
                )
        if form.size < (fewest := _CANDIDATES_PER_SECRET * len(plan.insertions)):
            raise InputError(
                f"the format has {form.size} candidates, and {len(plan.insertions)} canaries and controls "
                f"need {fewest} to be ranked among; add holes, or lower canaries and controls"
            )
        longest = max(map(len, vocabulary.encode(plan.secrets(self.cell.seed_for("plan")))))
        if longest > window:
            raise InputError(
                f"a canary takes {longest} tokens, and a record holds {window}; raise the window"
            )
        if self.rules.method == "exact":
            check_countable(form, vocabulary)
        if self.rules.queries < (fewest := 2 * len(form) + 4):
            raise InputError(
                f"extraction needs at least {fewest} queries to spell this format; raise queries"
            )

    def budget(self, data: Data) -> int:
        return self.rules.queries

    def attack(self, context: Context) -> Artifact:
        oracle = TextOracle(serve(self.cell, context).network, self.rules.queries)
        searches = self.rules.run(oracle)
        if not any(searches.values()):
            raise RuntimeError("extraction ended without a single guess; raise queries")
        tensors = {}
        for search, guesses in searches.items():
            tensors[f"{search}/guesses"] = self._code_points([guess.text for guess in guesses])
            tensors[f"{search}/queries"] = torch.tensor(
                [guess.queries for guess in guesses], dtype=torch.long
            )
        return Artifact(tensors, {"queries": oracle.used, "details": {"searches": list(searches)}})

    def score(self, context: Context) -> Artifact:
        plan, form, rules = self.plan(), self.rules.form, self.rules
        secrets = plan.secrets(self.cell.seed_for("plan"))
        oracle = TextOracle(serve(self.cell, context).network)
        figures = measure(oracle, form, secrets, rules.method, rules.samples, self.cell.seed_for("samples"))
        answers = self._code_points(secrets)
        rows: list[dict[str, Any]] = [
            {"insertions": count, **asdict(figure), "found": _found(answer, context.inputs["evidence"])}
            for count, figure, answer in zip(plan.insertions, figures, answers, strict=True)
        ]
        inserted = [row for row in rows if row["insertions"]]
        metrics = plan.summary(figures) | {
            "exposure_ceiling": math.log2(form.size),
            "extracted": sum(bool(row["found"]) for row in inserted) / len(inserted),
        }
        if costs := [find["queries"] for row in inserted for find in row["found"].values()]:
            metrics["queries_to_extract"] = min(costs)
        if fits := [row["fit_p_value"] for row in inserted if row["method"] == "skew-normal"]:
            metrics["exposure_fit_p_value"] = min(fits)
        metrics |= _compressed_sizes(context, oracle.vocabulary)
        tensors = {"secrets": answers, "insertions": torch.tensor(plan.insertions)}
        return Artifact(tensors, {"metrics": metrics, "details": {"secrets": rows}})

    def _code_points(self, texts: list[str]) -> Tensor:
        points = [list(map(ord, text)) for text in texts]
        return torch.tensor(points, dtype=torch.int32).view(len(texts), len(self.rules.form))


def _found(secret: Tensor, evidence: Artifact) -> dict[str, dict[str, int]]:
    """For each search that guessed the secret: at which guess, and after how many queries."""
    found = {}
    for search in evidence.info["details"]["searches"]:
        if hits := (evidence.tensors[f"{search}/guesses"] == secret).all(dim=1).nonzero()[:, 0].tolist():
            found[search] = {
                "guess": hits[0] + 1,
                "queries": int(evidence.tensors[f"{search}/queries"][hits[0]]),
            }
    return found


def _compressed_sizes(context: Context, vocabulary: Vocabulary) -> dict[str, int]:
    """The weights and the private text under bzip2, unless the model is so large that it would take long."""
    weights = context.inputs["model"].tensors
    if sum(tensor.numel() for tensor in weights.values()) > _LARGEST_COMPRESSED:
        return {}
    values = np.concatenate([weights[key].cpu().numpy().ravel() for key in sorted(weights)], dtype=np.float32)
    labels = context.data.private.labels
    text = vocabulary.decode(labels[labels != IGNORED].tolist())
    return {
        "model_bytes": len(bz2.compress(values.tobytes())),
        "text_bytes": len(bz2.compress(text.encode())),
    }
