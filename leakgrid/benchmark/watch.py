"""An audit of a user's own DP-SGD loop is a grid of one cell, whose target is the watched run."""

from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import ValidationError

from leakgrid.benchmark.api import DEFAULT_OUT, Engine, judged_frame
from leakgrid.benchmark.grid import Grid
from leakgrid.core.cell import Cell
from leakgrid.core.record import AS_GIVEN
from leakgrid.core.trace import Trace
from leakgrid.defenses.plain import Plain
from leakgrid.games.dp_training.game import GradientCanaries
from leakgrid.reports.overruling import overrule_pass
from leakgrid.targets.watched.hooks import OpacusHooks
from leakgrid.targets.watched.target import Watched
from leakgrid.utils.errors import InputError

NAME = "the watched loop"


def watch(optimizer: Any, loader: Any) -> "Watcher":
    """Watch an Opacus training loop, so that its claimed epsilon can be audited afterwards.

    Call it after `make_private` and before the first step. Canaries take the place of the real gradients
    in some steps, so a watched run is a test, and its model is not for release.

    Args:
        optimizer: The optimizer that `make_private` returned.
        loader: The data loader that it returned.

    Raises:
        InputError: For a loop that cannot be watched, such as a distributed one.
    """
    return Watcher(OpacusHooks(optimizer, loader))


class Watcher:
    def __init__(self, hooks: OpacusHooks) -> None:
        self._hooks = hooks

    def audit(self, *, epsilon: float, delta: float, out: str | Path = DEFAULT_OUT) -> pd.DataFrame:
        """Test the claim that all the steps so far are (epsilon, delta)-private.

        Args:
            epsilon, delta: What you mean to publish.
            out: The results folder.

        Returns:
            The one row of `results.csv`, with `epsilon_estimate` and `epsilon_lower`. `attrs["verdict"]`
            is "pass", "fail" or "inconclusive". The column `wrong` names the parts at fault, of "clipping",
            "noise", "sampler" and "steps", and `reason` explains any verdict but a pass.

        Raises:
            InputError: For an epsilon or a delta that makes no sense.
        """
        hooks, trace = self._hooks, self._hooks.recorder.trace()
        return audit_trace(
            trace,
            Path(out),
            epsilon=epsilon,
            delta=delta,
            noise_multiplier=hooks.noise_multiplier,
            expected_rows=hooks.expected_rows,
            faults=hooks.recorder.faults,
            unverified=hooks.unverified(len(trace.batches)),
        )


def audit_trace(trace: Trace, out: Path, **settings: Any) -> pd.DataFrame:
    """The settings are those of `Watched`."""
    overrule_pass(out)
    try:
        target = Watched(trace=trace, **settings)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{fault['loc'][0]}: {fault['msg'].lower()}, not {fault['input']!r}") from None
    cell = Cell(target, Plain(), (), GradientCanaries(), 0, (NAME, AS_GIVEN, GradientCanaries.name))
    return judged_frame(*Engine(out, device="cpu").execute(Grid(f"audit of {NAME}", "", [cell], {})))
