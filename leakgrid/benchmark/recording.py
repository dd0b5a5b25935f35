"""Gather a cell's stages into its record."""

from collections.abc import Mapping
from functools import partial

from leakgrid.benchmark.planning import PlannedCell
from leakgrid.benchmark.store import Store
from leakgrid.core.record import Record


def record_of(planned: PlannedCell, store: Store, failures: Mapping[str, str]) -> Record:
    cell = planned.cell
    labels_only = cell.attack.access == "scores" and any(o.name == "labels-only" for o in cell.outputs)
    record = partial(
        Record,
        target=cell.target.label,
        defense=cell.defense_label,
        attack=cell.attack.label,
        seed=cell.seed,
        game=cell.attack.game,
        access="labels" if labels_only else cell.attack.access,
        knowledge=cell.attack.knowledge,
        settings=cell.settings(),
    )
    if planned.objection:
        return record(status="not_applicable", reason=planned.objection)
    stages = planned.all_stages()
    if cause := next((failures[stage.key] for stage in stages if stage.key in failures), None):
        return record(status="failed", reason=cause)

    model, utility, evidence, score = (store.info(stage.key) for stage in planned.stages.values())
    return record(
        status="ok",
        warning=model["warning"] or score.get("warning"),
        guarantee=model["guarantee"],
        queries=evidence["queries"],
        seconds=round(sum(store.info(stage.key)["seconds"] for stage in stages), 2),
        evidence=store.tensors_path(planned.stages["evidence"].key),
        answers=store.tensors_path(planned.stages["score"].key),
        metrics=utility["metrics"] | model["metrics"] | evidence.get("metrics", {}) | score["metrics"],
        details={
            "training": model["details"],
            "attack": evidence.get("details", {}),
            "score": score.get("details", {}),
        },
        provenance=evidence["provenance"],
    )
