"""Gather a cell's stages into its record."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from leakgrid.benchmark.planning import PlannedCell
from leakgrid.benchmark.store import Store
from leakgrid.core.capabilities import Retrainable
from leakgrid.core.defense import ServingDefense
from leakgrid.core.metric import ENDS
from leakgrid.core.notice import Notice
from leakgrid.core.record import Guarantee, Record
from leakgrid.games.registry import METRICS
from leakgrid.reports.results import LEADING, TRAILING

RESERVED = {*LEADING, *TRAILING} | {
    column + end for column, metric in METRICS.items() if metric.drift for end in (*ENDS, "_is_lower_bound")
}
"""Columns that a defense's or an attack's own figures must not pass for."""


def record_of(planned: PlannedCell, store: Store, failures: Mapping[str, Notice]) -> Record:
    cell, source, setup = planned.cell, planned.source, planned.setup
    target, defense, attack = cell.names
    stages = planned.all_stages()
    failure = next((failures[stage.key] for stage in stages if stage.key in failures), None)
    infos = [] if failure else [store.info(stage.key) for stage in stages]
    described = source.describe(infos)
    gives_labels = described.gives_labels or any(output.name == "labels-only" for output in cell.outputs)
    record = partial(
        Record,
        target=target,
        defense=defense,
        attack=attack,
        seed=cell.seed,
        game=cell.attack.game,
        access="labels" if gives_labels and cell.attack.access == "scores" else cell.attack.access,
        knowledge=cell.attack.knowledge,
        settings=cell.settings(),
        clears=cell.attack.clears,
        added=cell.added,
        baseline=(baseline := cell.training.baseline()) and baseline.label,
        stored_rows=described.stored_rows,
        retrainable=source.has(Retrainable),
    )
    if planned.why_not_applicable:
        return record(status="not_applicable", reason=planned.why_not_applicable)
    if failure:
        return record(status="failed", reason=failure)
    model, utility, evidence, score = (store.info(stage.key) for stage in planned.stages.values())
    warnings = *setup.warnings, model["warning"], utility["warning"], described.warning, score["warning"]
    metrics = utility["metrics"] | setup.metrics | described.columns | score["metrics"]
    metrics |= _apart(model["metrics"], metrics, "defense")
    return record(
        status="ok",
        warnings=tuple(Notice.of(warning) for warning in warnings if warning),
        noisy=utility["noisy"],
        guarantee=model["guarantee"] and _behind(Guarantee(**model["guarantee"]), cell.outputs),
        queries=evidence["queries"] + described.retried_rows,
        seconds=round(sum(info["seconds"] for info in infos), 2),
        evidence=store.tensors_path(planned.stages["evidence"].key),
        answers=store.tensors_path(planned.stages["score"].key),
        metrics=metrics | _apart(evidence["metrics"], metrics, "attack"),
        details={
            "training": model["details"],
            "attack": evidence["details"],
            "score": score["details"],
            "audit": described.facts,
        },
        provenance=evidence["provenance"],
    )


def _behind(guarantee: Guarantee, outputs: Sequence[ServingDefense]) -> Guarantee:
    names = [output.name for output in outputs if output.reads_members]
    return guarantee.with_caveats(*(Notice("not covered", "not covering {name}", name=n) for n in names))


def _apart(own: Mapping[str, Any], taken: Mapping[str, Any], owner: str) -> dict[str, Any]:
    return {f"{owner}_{name}" if name in taken or name in RESERVED else name: v for name, v in own.items()}
