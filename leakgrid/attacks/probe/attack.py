from functools import partial
from itertools import pairwise
from typing import ClassVar, Literal

from pydantic import Field
from torch import Tensor

from leakgrid.attacks.probe import priors
from leakgrid.attacks.probe.searches import Breeding, Survey
from leakgrid.core.images import blur
from leakgrid.core.oracle import Oracle
from leakgrid.games.inversion.attack import InversionChallenge, Inverted, SelectiveInversion, checkpoints

TRIAL_PER_CLASS = 30
EVEN_COVERAGE, BETTER_COVERAGE = 0.75, 1.4
EXPLORING_PER_CLASS = 200
BLUR = 0.6
FEWEST_TO_CLEAR = 3000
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
        description="Auto takes strokes if the model spreads them evenly over its classes, else objects.",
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
        writing, surface = _Writing(oracle, challenge), _Surface(oracle, challenge, self.prior != "textures")
        writes = self.prior in ("strokes", "omniglot")
        if self.prior == "auto":
            trial = min(TRIAL_PER_CLASS * challenge.classes, self.queries // 8)
            writing.spend(trial)
            enough = writing.breeding.survey.coverage()
            if enough < EVEN_COVERAGE:
                surface.spend(2 * trial)
            writes = enough >= EVEN_COVERAGE or enough >= BETTER_COVERAGE * surface.coverage()

        search, snapshots = writing if writes else surface, {}
        marks = checkpoints(
            self.queries, earliest=max(oracle.used + 2, self.minimum_queries(challenge.classes))
        )
        for start, end in pairwise([oracle.used, *marks]):
            search.spend(end - start)
            snapshots[end] = search.pictures().clamp(-1, 1)
        return Inverted(snapshots, diagnostics={"probe_used_characters": float(writes)})


class _Writing:
    """For classes that are written characters."""

    def __init__(self, oracle: Oracle, challenge: InversionChallenge) -> None:
        outside = challenge.outside_images
        draw = priors.strokes if outside is None else partial(priors.outside_characters, outside)
        self.breeding = Breeding(oracle, challenge, partial(draw, shape=challenge.shape))
        # Breeding among a few thousand outside characters would end with one of each class.
        self._exploring = EXPLORING_PER_CLASS * challenge.classes if outside is None else oracle.budget
        self._blur = BLUR * priors.GRAIN * min(challenge.shape[1:])

    def spend(self, queries: int) -> None:
        fresh = max(min(queries, self._exploring), queries // 2, 1)
        self._exploring -= fresh
        self.breeding.explore(fresh)
        self.breeding.vary(queries - fresh)

    def pictures(self) -> Tensor:
        return blur(self.breeding.pictures() + 0.04 * self.breeding.survey.contrasts(), self._blur)


class _Surface:
    """For classes that fill an area, as clothes and faces do."""

    def __init__(self, oracle: Oracle, challenge: InversionChallenge, objects: bool) -> None:
        kinds = (priors.objects, priors.textures) if objects else (priors.textures,)
        self._surveys = [
            (Survey(oracle, challenge), partial(kind, shape=challenge.shape, device=challenge.device))
            for kind in kinds
        ]

    def spend(self, queries: int) -> None:
        for place, (survey, draw) in enumerate(self._surveys):
            survey.spend((queries + place) // len(self._surveys), draw)

    def coverage(self) -> float:
        return max(survey.coverage() for survey, _ in self._surveys)

    def pictures(self) -> Tensor:
        contrasts = sum(survey.contrasts() for survey, _ in self._surveys) / len(self._surveys)
        return 0.6 * self._surveys[0][0].average() + 0.25 * contrasts
