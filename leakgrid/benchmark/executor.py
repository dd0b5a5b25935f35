"""Where a stage's work is done: in this process, unless a subclass sends it elsewhere."""

import json
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path

import torch

import leakgrid
from leakgrid.benchmark.loading import DataHandle
from leakgrid.core.stage import Artifact, Context, Stage
from leakgrid.utils.devices import bfloat16_if, cpu_name, has_bfloat16, repeatable
from leakgrid.utils.errors import InputError
from leakgrid.utils.keyed_files import keyed_files, unchanged
from leakgrid.utils.progress import progress_in


class Executor:
    def __init__(self, device: str) -> None:
        self.asked = str(device).lower()
        if self.asked not in ("auto", "cpu", "cuda"):
            raise InputError(f"device must be auto, cpu or cuda, not {device!r}")

    @cached_property
    def device(self) -> torch.device:
        """Settled before planning, because numeric precision is part of a stage's key."""
        return torch.device("cuda" if self.asked != "cpu" and self._has_gpu() else "cpu")

    def precision(self) -> AbstractContextManager[None]:
        """Stages are keyed and run inside this, so that a key names the precision that its work had."""
        return bfloat16_if(self.bfloat16)

    @cached_property
    def bfloat16(self) -> bool:
        return has_bfloat16(self.device)

    def capacity(self) -> int:
        """How many stages to have under way at a time."""
        return 1

    def submit(
        self, stage: Stage, data: DataHandle, inputs: Mapping[str, Artifact], progress: Path
    ) -> Future[Artifact]:
        """Does the work at once, so that Ctrl-C reaches it. Long loops save their state in `progress`."""
        future: Future[Artifact] = Future()
        try:
            with self.precision(), progress_in(progress), unchanged(keyed_files()):
                made = perform(stage.work, Context(data.load(), inputs, self.device))
            future.set_result(made)
        except Exception as error:
            future.set_exception(error)
        return future

    def close(self) -> None:
        """Stop whatever was started."""

    def _has_gpu(self) -> bool:
        if self.asked == "cuda" and not torch.cuda.is_available():
            raise InputError("the device cuda was asked for, but PyTorch finds no GPU here")
        return torch.cuda.is_available()


def perform(work: Callable[[Context], Artifact], context: Context) -> Artifact:
    """One stage, in whichever process runs it."""
    on_gpu, start = context.device.type == "cuda", time.perf_counter()
    if on_gpu:
        torch.cuda.init()
    try:
        with repeatable(context.device):
            made = work(context)
    except torch.OutOfMemoryError:
        raise MemoryError(
            "the GPU ran out of memory; free some, use smaller batches, fewer workers, or --device cpu"
        ) from None
    except SystemExit as stop:  # A user's code that exits must not end the run with its own status.
        raise RuntimeError(f"the code raised {stop!r}") from None
    try:
        json.dumps(made.info, allow_nan=False)
    except ValueError:
        raise FloatingPointError("a figure came out as NaN or infinity") from None
    provenance = {
        "leakgrid": leakgrid.__version__,
        "torch": str(torch.__version__),
        "device": torch.cuda.get_device_name() if on_gpu else cpu_name(),
    }
    tensors = {k: t.detach().to("cpu", copy=True).contiguous() for k, t in made.tensors.items()}
    info = made.info | {"seconds": time.perf_counter() - start, "provenance": provenance}
    return Artifact(tensors, info, made.live)
