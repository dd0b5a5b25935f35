"""Run the stages that the store lacks, each as soon as its inputs exist. Only the driver writes."""

import logging
import sys
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial

from tqdm.auto import tqdm

from leakgrid.benchmark.executor import Executor
from leakgrid.benchmark.planning import PlannedCell
from leakgrid.benchmark.store import Store
from leakgrid.core.notice import Notice
from leakgrid.core.stage import Stage

POLL_SECONDS = 2
"""How soon a worker that joins is given work."""
LOG_SECONDS = 10
"""Between two lines of progress, where they go to a log."""

log = logging.getLogger(__name__)


def missing_stages(planned: Sequence[PlannedCell], store: Store) -> dict[str, tuple[Stage, PlannedCell]]:
    """By key, each after its inputs, with the first cell that needs it."""
    missing: dict[str, tuple[Stage, PlannedCell]] = {}
    for cell in planned:
        for stage in cell.all_stages():
            if stage.key not in store:
                missing.setdefault(stage.key, (stage, cell))
    return missing


def run_stages(planned: Sequence[PlannedCell], store: Store, executor: Executor) -> dict[str, Notice]:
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
