"""The `probe` attack: its settings, and how it spends its queries."""

from typing import ClassVar, Literal

import torch
from pydantic import Field

from leakgrid.attacks.priors.choosing import REFINE_AT, Choice, budgets, choose, refine
from leakgrid.attacks.priors.kinds import KINDS, OBJECTS, STROKES, TEXTURES
from leakgrid.attacks.priors.prior import Prior
from leakgrid.attacks.probe.outside import outside_characters
from leakgrid.attacks.probe.searches import Search
from leakgrid.core.oracle import Oracle
from leakgrid.games.inversion.attack import InversionChallenge, Inverted, SelectiveInversion, checkpoints

EXPLORING_PER_CLASS = 200
FEWEST_TO_CLEAR = 3000
ALLOWED = {"auto": KINDS, "strokes": (STROKES,), "objects": (OBJECTS, TEXTURES), "textures": (TEXTURES,)}
KNOWLEDGE = {
    "auto": "prior: strokes, objects or textures",
    "strokes": "prior: strokes",
    "objects": "prior: objects and textures",
    "textures": "prior: textures",
    "omniglot": "STRONGER ATTACKER, holds public images (omniglot)",
}


class Probe(SelectiveInversion):
    """Show the model random pictures from a declared prior, and average those that each class likes."""

    name: ClassVar[str] = "probe"

    queries: int = Field(32_000, gt=0, le=10**8, description="Rows sent to the model, all classes together.")
    prior: Literal["auto", "strokes", "objects", "textures", "omniglot"] = Field(
        "auto",
        description="The kinds of picture to try. The answers choose among them, and their pose and colours.",
    )

    @property
    def knowledge(self) -> str:
        return KNOWLEDGE[self.prior]

    @property
    def outside_data(self) -> str | None:
        return "omniglot" if self.prior == "omniglot" else None

    @property
    def clears(self) -> tuple[str, ...]:
        return ("likeness", "recognised") if self.queries >= FEWEST_TO_CLEAR and not self.classes else ()

    def minimum_queries(self, classes: int) -> int:
        return 10 * classes

    def invert(self, oracle: Oracle, challenge: InversionChallenge) -> Inverted:
        outside = challenge.outside_images
        kinds = ALLOWED[self.prior] if outside is None else (outside_characters(outside),)
        # Varying the best of a few thousand outside characters would end with one of each class.
        exploring = EXPLORING_PER_CLASS * challenge.classes if outside is None else self.queries
        searches: dict[Prior, Search] = {}

        def adopt(choice: Choice) -> Choice:
            for trial in choice.weights:
                search = searches.setdefault(trial.prior, Search(oracle, challenge, trial.prior, exploring))
                search.learn(trial.codes, trial.answers)
            return choice

        to_choose, to_refine = budgets(self.queries, challenge.classes, needed=self.queries // 2)
        choice, snapshots = adopt(choose(oracle, challenge, kinds, to_choose)), {}
        for mark in checkpoints(self.queries, max(oracle.used + 8, self.minimum_queries(challenge.classes))):
            # At the first mark beyond that share, which then has room for it.
            if to_refine and mark > 1.5 * REFINE_AT * self.queries:
                choice, to_refine = adopt(refine(oracle, challenge, choice, to_refine)), 0
            left, mixture = mark - oracle.used, choice.mixture
            for prior, weight in reversed(mixture.items()):
                searches[prior].spend(mark - oracle.used if prior is choice.first else int(weight * left))
            pictures = [weight * searches[prior].pictures() for prior, weight in mixture.items()]
            snapshots[mark] = torch.stack(pictures).sum(0).clamp(-1, 1)
        return Inverted(snapshots, diagnostics={"probe_used_characters": float(choice.first.kind.writing)})
