"""One attack on a finished model, from its evidence to its record."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import torch

import leakgrid
from leakgrid.benchmark.store import Store
from leakgrid.core.artifact import Artifact
from leakgrid.core.attack import Attack
from leakgrid.core.record import Record
from leakgrid.core.seeds import seeded
from leakgrid.models.scored import Scored
from leakgrid.reports.audit import AS_GIVEN


@dataclass(frozen=True)
class Trial:
    attack: Attack
    evidence: Artifact = field(default_factory=Artifact)
    graded: Artifact = field(default_factory=Artifact)
    seconds: float = 0.0
    lacks: str | None = None
    """What it would need to run."""
    failure: str | None = None
    doubt: str | None = None


def attempt(attack: Attack, play: Callable[[], tuple[Artifact, Artifact]], seed: int) -> Trial:
    """An attack that breaks is recorded as failed, and the others go on."""
    start = time.perf_counter()
    try:
        with seeded(seed, attack.name):
            return Trial(attack, *play(), seconds=time.perf_counter() - start)
    except Exception as error:
        return Trial(attack, failure=str(error) or type(error).__name__)


def record_of(
    trial: Trial, scored: Scored, metrics: dict[str, float], doubts: Sequence[str], seed: int, store: Store
) -> Record:
    """Also stores the trial's tensors."""
    attack, graded = trial.attack, trial.graded.info
    record = partial(
        Record,
        target=scored.name,
        defense=AS_GIVEN,
        attack=attack.name,
        seed=seed,
        game=attack.game,
        access="labels" if scored.kind == "labels" and attack.access == "scores" else attack.access,
        knowledge=attack.knowledge,
        settings={"attack": attack.settings()},
    )
    if trial.lacks or trial.failure:
        return record(
            status="failed" if trial.failure else "not_applicable", reason=trial.failure or trial.lacks
        )
    paths = []
    for role, artifact in (("attack", trial.evidence), ("score", trial.graded)):
        tensors = {
            name: t.cpu().clone(memory_format=torch.contiguous_format) for name, t in artifact.tensors.items()
        }
        store.save(key := f"audit-{role}-{attack.name}", Artifact(tensors))
        paths.append(store.tensors_path(key))
    warnings = [warning for warning in (*doubts, trial.doubt, graded.get("warning")) if warning]
    return record(
        status="ok",
        warning="; also, ".join(warnings) or None,
        queries=trial.evidence.info["queries"],
        seconds=round(trial.seconds, 2),
        evidence=paths[0],
        answers=paths[1],
        metrics=metrics | graded["metrics"],
        details={"score": graded["details"], "audit": scored.facts, "warnings": warnings},
        provenance={"leakgrid": leakgrid.__version__, "torch": str(torch.__version__)},
    )
