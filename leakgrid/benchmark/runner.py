"""Run the stages that the store lacks, each as soon as its inputs exist. The driver alone writes the store."""

import json
import logging
import platform
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from typing import Any

import torch
from tqdm.auto import tqdm

import leakgrid
from leakgrid.benchmark.planning import DataShelf, PlannedCell
from leakgrid.benchmark.stage import Context, Stage
from leakgrid.benchmark.store import Store
from leakgrid.core.artifact import Artifact
from leakgrid.core.data import Data
from leakgrid.core.errors import InputError

log = logging.getLogger(__name__)


class InProcess(Executor):
    """Does the work at once, so that Ctrl-C reaches it. Other executors subclass it to say their capacity."""

    def capacity(self) -> int:
        """How many stages to have under way at a time."""
        return 1

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future:
        future: Future = Future()
        try:
            future.set_result(fn(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


def resolve_device(name: str) -> torch.device:
    if name not in ("auto", "cpu", "cuda"):
        raise InputError(f"device must be auto, cpu or cuda, not {name!r}")
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("the device cuda was asked for, but PyTorch finds no GPU here")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def perform(
    work: Callable[[Context], Artifact], data: Data, inputs: Mapping[str, Artifact], on: str
) -> Artifact:
    """One stage, in whichever process runs it."""
    device, start = resolve_device(on), time.perf_counter()
    if device.type == "cuda":
        torch.cuda.init()
    try:
        made = work(Context(data, inputs, device))
    except torch.OutOfMemoryError:
        raise MemoryError(
            "the GPU ran out of memory; free some, use smaller batches, or --device cpu"
        ) from None
    try:
        json.dumps(made.info, allow_nan=False)
    except ValueError:
        raise FloatingPointError("a figure came out as NaN or infinity") from None
    provenance = {
        "leakgrid": leakgrid.__version__,
        "torch": str(torch.__version__),
        "device": torch.cuda.get_device_name() if device.type == "cuda" else f"{platform.machine()} CPU",
    }
    tensors = {
        key: t.detach().cpu().clone(memory_format=torch.contiguous_format) for key, t in made.tensors.items()
    }
    return Artifact(tensors, made.info | {"seconds": time.perf_counter() - start, "provenance": provenance})


def missing_stages(planned: Sequence[PlannedCell], store: Store) -> dict[str, tuple[Stage, PlannedCell]]:
    """By key, each after its inputs, with the first cell that needs it."""
    missing: dict[str, tuple[Stage, PlannedCell]] = {}
    for cell in planned:
        for stage in cell.all_stages():
            if stage.key not in store:
                missing.setdefault(stage.key, (stage, cell))
    return missing


def run_stages(
    planned: Sequence[PlannedCell], store: Store, shelf: DataShelf, executor: InProcess, device: str
) -> dict[str, str]:
    """Gives the cause of each stage that failed, by key. Failures are not stored, so a rerun tries again."""
    waiting = missing_stages(planned, store)
    unfinished = set(waiting)
    running: dict[Future, Stage] = {}
    failures: dict[str, str] = {}

    def start_next() -> bool:
        for key, (stage, owner) in waiting.items():
            needed = [needed.key for needed in stage.inputs.values()]
            if unfinished.isdisjoint(needed):
                del waiting[key]
                if cause := next((failures[key] for key in needed if key in failures), None):
                    finish(stage, cause)
                    return True
                progress.set_postfix_str(f"{stage.kind}: {owner.cell.label}"[:70])
                inputs = {role: store.load(needed.key) for role, needed in stage.inputs.items()}
                running[executor.submit(perform, stage.work, shelf[owner.cell.target], inputs, device)] = (
                    stage
                )
                return True
        return False

    def finish(stage: Stage, cause: str | None = None) -> None:
        if cause:
            failures[stage.key] = cause
        unfinished.remove(stage.key)
        progress.update()

    with tqdm(total=len(waiting), unit="stage", disable=not waiting, leave=False) as progress:
        while unfinished:
            while len(running) < executor.capacity() and start_next():
                pass
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                stage = running.pop(future)
                if error := future.exception():
                    log.debug("%s failed", stage.key, exc_info=error)
                    finish(stage, f"{stage.kind} stage: {type(error).__name__}: {error}")
                else:
                    store.save(stage.key, future.result())
                    finish(stage)
    return failures
