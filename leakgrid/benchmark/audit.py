"""An audit is a grid with one given model, and with the strongest attacks that the access allows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import pandas as pd

from leakgrid.benchmark.api import DEFAULT_OUT, Engine, judged_frame
from leakgrid.benchmark.grid import Grid, cells_for, given_model
from leakgrid.benchmark.planning import with_companions
from leakgrid.benchmark.sweep import listed
from leakgrid.core.cell import Cell
from leakgrid.core.record import AS_GIVEN, UNDEFENDED
from leakgrid.gate.ceilings import Verdict, parse_ceilings
from leakgrid.models.retraining import refuse_unused
from leakgrid.readers.candidates import are_images
from leakgrid.reports.overruling import overrule_pass
from leakgrid.reports.results import Results
from leakgrid.targets.given.loaded import LoadedModel
from leakgrid.targets.given.target import Given

MEMBERSHIP = ["loss", "lira", "rmia", "stand-ins", "quantile", "whole-answer"]
TEXTS = ["loss", "zlib", "min-k", "min-k++", "reference", "windows", "error-zone", "combined", "verbatim"]
CANARIES = ["exposure", "one-run"]
INVERSION = ["probe", "mi-face"]
UNASKED_VALUES = 3 * 32 * 32
"""Larger images cost too much to invert unless the user asks for it."""

Entries = Sequence[str | Mapping[str, Any]]


def audit(
    model: Any,
    members: Any = None,
    non_members: Any = None,
    *,
    max: Mapping[str, float] | Iterable[str] = (),
    accept_loss_only: bool = False,
    attacks: Entries = (),
    defenses: Entries = (),
    out: str | Path = DEFAULT_OUT,
    data_dir: str | Path | None = None,
    device: str = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Attack a finished model as strongly as the access allows.

    Args:
        model: A table of predictions (a path or a DataFrame), an ONNX file, a URL, a torch module, a
            scikit-learn estimator or any callable; a classifier's Hugging Face folder, name or pipeline; or
            a language model's folder, name or URL.
        members: All the rows that it was trained on: a path, a DataFrame, a torch Dataset or a pair
            (inputs, labels). A table of predictions names its members itself. A Hugging Face model also
            takes a `datasets` Dataset, and a language model a list of texts.
        non_members: Like rows that it was not trained on, in the same form.
        max: Ceilings on leakage, such as `{"auc": 0.6}`.
        accept_loss_only: Let a ceiling pass on attacks that cannot clear a model.
        attacks: Run these in place of the usual ones, as in `["lira", "gamin-shared(queries=6400)"]`.
        defenses: Also attack the model behind each of these, as in `["rounding(decimals=1)"]`.
        out, data_dir, device, workers, scheduler: As for `leakgrid.run`.
        **options: Those of `leakgrid audit --help`, such as `label`, `outputs` and `budget`. `groups`
            and `sensitive` are lists of columns. With
            `train(inputs, labels)`, which returns a model trained as this one was, LiRA and RMIA can run.
            A scikit-learn estimator is cloned instead.

    Returns:
        The rows of `results.csv`. With ceilings, `attrs["verdict"]` is "pass", "fail" or "inconclusive".

    Raises:
        InputError: For bad input.

    >>> import tempfile
    >>> sure = [0.99] * 150 + [0.6] * 150
    >>> table = pd.DataFrame({"member": [1] * 150 + [0] * 150, "label": "cat", "cat": sure})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     audit(table.assign(dog=1 - table.cat), max={"auc": 0.6}, out=folder).attrs["verdict"]
    'fail'
    """
    engine = Engine(Path(out), data_dir, device, workers, scheduler, accept_loss_only)
    overrule_pass(engine.out)
    arguments = options | {"source": model, "members": members, "non_members": non_members}
    return judged_frame(*run_audit(engine, arguments, parse_ceilings(max or ()), attacks, defenses))


def run_audit(
    engine: Engine, arguments: dict[str, Any], ceilings: dict[str, float], attacks: Entries, defenses: Entries
) -> tuple[Results, Verdict]:
    given, defenses = given_model(arguments), [UNDEFENDED, *listed(defenses or ())]
    cells = cells_for(given, defenses, attacks or _usual_attacks(given))
    to_run = [cell.attack for cell in with_companions(cells, ceilings)]
    refuse_unused(given.options, given.train.value, to_run)
    engine.check_outputs(given.files())
    with engine.started(cells, ceilings) as (loader, executor):
        name = given.label
        if not given.language:
            loaded = loader.loaded(given, cells[0].seed)
            if not attacks and loaded.all_rows and are_images(loaded.all_rows.inputs):
                cells += cells_for(given, defenses, INVERSION)
                if loaded.options.inversion_queries is None and not _is_cheap_to_invert(loaded):
                    loaded.options = loaded.options.model_copy(update={"inversion_queries": 0})
            name = given.title or (loaded.model.name if loaded.model else name)
        grid = Grid(f"audit of {name}", "", [_renamed(cell, name) for cell in cells], ceilings, is_audit=True)
        return engine.finish(grid, loader, executor)


def _usual_attacks(given: Given) -> list[str]:
    if not given.language:
        return MEMBERSHIP
    canaries = CANARIES if given.options.canaries else []
    return canaries if canaries and given.members.value is None else TEXTS + canaries


def _is_cheap_to_invert(loaded: LoadedModel) -> bool:
    return bool(loaded.model and loaded.model.free) and prod(loaded.data.shape) <= UNASKED_VALUES


def _renamed(cell: Cell, model: str) -> Cell:
    _, defense, attack = cell.names
    attack = attack if cell.attack.model_fields_set else cell.attack.name
    return replace(cell, shown_as=(model, AS_GIVEN if defense == UNDEFENDED else defense, attack))
