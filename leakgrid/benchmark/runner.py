"""Run the stages that the store lacks, and gather each cell's into its record. Only the driver writes."""

import logging
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from typing import Any

from tqdm.auto import tqdm

from leakgrid.benchmark.executor import Executor
from leakgrid.benchmark.planning import PlannedCell
from leakgrid.benchmark.store import Store
from leakgrid.core.capabilities import Retrainable
from leakgrid.core.defense import ServingDefense
from leakgrid.core.metric import ACCURACY, ENDS
from leakgrid.core.notice import Notice
from leakgrid.core.record import Guarantee, Record, Training
from leakgrid.core.stage import Stage
from leakgrid.games.registry import METRICS
from leakgrid.reports.results import LEADING, PROTOCOL, TRAILING

POLL_SECONDS = 2
"""How soon a worker that joins is given work."""
LOG_SECONDS = 10
"""Between two lines of progress, where they go to a log."""
RESERVED = {*LEADING, *TRAILING, *ACCURACY.ends, PROTOCOL} | {
    column + end for column, metric in METRICS.items() if metric.drift for end in (*ENDS, "_is_lower_bound")
}
"""Columns that a defense's or an attack's own figures must not pass for."""

log = logging.getLogger(__name__)


def run_cells(planned: Sequence[PlannedCell], store: Store, executor: Executor) -> list[Record]:
    failures = _run_stages(planned, store, executor)
    return [_record(cell, store, failures) for cell in planned]


def missing_stages(planned: Sequence[PlannedCell], store: Store) -> dict[str, tuple[Stage, PlannedCell]]:
    """By key, each after its inputs, with the first cell that needs it."""
    missing: dict[str, tuple[Stage, PlannedCell]] = {}
    for cell in planned:
        for stage in cell.all_stages():
            if stage.key not in store:
                missing.setdefault(stage.key, (stage, cell))
    return missing


def _run_stages(planned: Sequence[PlannedCell], store: Store, executor: Executor) -> dict[str, Notice]:
    """Gives the cause of each stage that failed, by key. Failures are not stored, so a rerun tries again."""
    missing = missing_stages(planned, store)
    waiting, unfinished = dict(missing), set(missing)  # In the grid's order: one data set after another.
    running: dict[Future, Stage] = {}
    failures: dict[str, Notice] = {}
    watched = sys.stderr.isatty()
    pause = 0.1 if watched else LOG_SECONDS

    def start(stage: Stage, owner: PlannedCell) -> None:
        if cause := next((failures[s.key] for s in stage.inputs.values() if s.key in failures), None):
            failures[stage.key] = cause
            return finish(stage)
        shown = watched and progress.format_dict["elapsed"] > 1
        progress.set_postfix_str(f"{stage.kind}: {owner.cell.label}"[:70], refresh=shown)
        inputs = {role: store.load(needed.key) for role, needed in stage.inputs.items()}
        running[executor.submit(stage, owner.data, inputs, store.progress(stage.key))] = stage

    def collect(future: Future) -> None:
        stage = running.pop(future)
        if future.cancelled():
            raise ConnectionError("the connection to the scheduler was lost")
        if error := future.exception():
            cause = {"stage": stage.kind, "error": type(error).__name__, "message": str(error)}
            failures[stage.key] = Notice("crash", "{stage} stage: {error}: {message}", **cause)
            log.warning("%s: %s", missing[stage.key][1].cell.label, failures[stage.key])
            log.debug("%s failed", stage.key, exc_info=error)
        else:
            store.save(stage.key, future.result())
        finish(stage)

    def finish(stage: Stage) -> None:
        unfinished.remove(stage.key)
        progress.update()

    def is_ready(key: str) -> bool:
        return unfinished.isdisjoint(needed.key for needed in waiting[key][0].inputs.values())

    bar = partial(tqdm, unit="stage", leave=False, mininterval=pause, miniters=1, delay=1)
    with bar(total=len(missing), disable=not missing) as progress:
        while unfinished:
            while len(running) < executor.capacity() and (key := next(filter(is_ready, waiting), None)):
                start(*waiting.pop(key))
            for future in wait(running, POLL_SECONDS, FIRST_COMPLETED).done:
                collect(future)
    return failures


def _record(planned: PlannedCell, store: Store, failures: Mapping[str, Notice]) -> Record:
    cell, source, setup = planned.cell, planned.source, planned.setup
    target, defense, attack = cell.names
    stages = planned.all_stages()
    failure = next((failures[stage.key] for stage in stages if stage.key in failures), None)
    infos = [] if failure else [store.info(stage.key) for stage in stages]
    described = source.describe(infos)
    gives_labels = described.gives_labels or any(output.name == "labels-only" for output in cell.outputs)
    brought = cell.training.outside_data, *(output.outside_data for output in cell.outputs)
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
        outside_data="; ".join(filter(None, brought)),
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
            "utility": utility["details"],
            "attack": evidence["details"],
            "score": score["details"],
            "audit": described.facts,
        },
        provenance=evidence["provenance"],
        training=_training(planned, model["training"]) if "training" in model else None,
    )


def _training(planned: PlannedCell, rows: Mapping[str, Any]) -> Training:
    cell, keys = planned.cell, {role: stage.key for role, stage in planned.stages.items()}
    target, defense = cell.target.as_given(), cell.training.as_given()
    target["model"], defense["then"] = target.pop("name"), [output.as_given() for output in cell.outputs]
    grid = {"targets": [target], "defenses": [defense]}
    return Training(
        **rows, weights=keys["model"], answers=keys["utility"], data=planned.data.digest, grid=grid
    )


def _behind(guarantee: Guarantee, outputs: Sequence[ServingDefense]) -> Guarantee:
    names = [output.name for output in outputs if output.reads_members]
    return guarantee.with_caveats(*(Notice("not covered", "not covering {name}", name=n) for n in names))


def _apart(own: Mapping[str, Any], taken: Mapping[str, Any], owner: str) -> dict[str, Any]:
    return {f"{owner}_{name}" if name in taken or name in RESERVED else name: v for name, v in own.items()}
