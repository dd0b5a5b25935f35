"""Audit a finished model: the library's side of `leakgrid audit`."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from leakgrid.benchmark.auditing import doubts
from leakgrid.benchmark.auditing.inversion import Inversion
from leakgrid.benchmark.auditing.membership import Membership
from leakgrid.benchmark.auditing.model_free import model_free_auc
from leakgrid.benchmark.auditing.options import Options
from leakgrid.benchmark.auditing.questioning import question
from leakgrid.benchmark.auditing.subjects import holds_predictions, open_model, read_candidates, training_of
from leakgrid.benchmark.auditing.trials import Trial, record_of
from leakgrid.benchmark.store import Store
from leakgrid.core.errors import InputError
from leakgrid.models.predictions import read_predictions
from leakgrid.models.scored import Scored
from leakgrid.readers.candidates import are_images, holds_tensors
from leakgrid.readers.examples import Inputs
from leakgrid.reports.ceilings import Verdict, parse_ceilings
from leakgrid.reports.gate import Gate, publish_judged
from leakgrid.reports.results import Results

FOR_PREDICTIONS = ("label", "outputs", "classes", "seed")


def audit(
    model: Any,
    members: Any = None,
    non_members: Any = None,
    *,
    max: Mapping[str, float] | Iterable[str] = (),
    accept_loss_only: bool = False,
    out: str | Path = "leakgrid-out",
    **options: Any,
) -> pd.DataFrame:
    """Attack a finished model as strongly as the access allows, and give the rows of `results.csv`.

    `model` is a table of predictions (a path or a DataFrame), an ONNX file, a URL, a torch module, a
    scikit-learn estimator or any callable. All but the first need `members`, which it was trained on, and
    `non_members`, which it was not: each a path, a DataFrame, a torch Dataset or a pair (inputs, labels).

    The options are those of `leakgrid audit --help`, such as `label`, `outputs` and `budget`.
    `train(inputs, labels)`, which returns a model trained as this one was, lets LiRA and RMIA run; a
    scikit-learn estimator is cloned instead. With ceilings, such as `max={"auc": 0.6}`, `attrs["verdict"]`
    of the result is "pass", "fail" or "inconclusive". Bad input raises `InputError`.
    """
    gate = Gate(ceilings=parse_ceilings(max or ()), accept_loss_only=accept_loss_only)
    results, verdict = run_audit(model, members, non_members, Options.of(**options), gate, Path(out))
    frame = results.frame()
    if verdict.findings:
        frame.attrs["verdict"] = verdict.outcome
    return frame


def run_audit(
    model: Any, members: Any, non_members: Any, options: Options, gate: Gate, out: Path
) -> tuple[Results, Verdict]:
    _check_folder(out, [model, members, non_members])
    inputs: Inputs | None = None
    if holds_predictions(model):
        if members is not None or non_members is not None:
            raise InputError("a table of predictions names its members itself, so it takes no --members")
        scored, trials = _attack_predictions(model, options)
        found = [doubts.overlap(scored.probabilities, scored), doubts.misordered(scored)]
    else:
        scored, inputs, trials = _attack_model(model, members, non_members, options)
        found = [
            doubts.overlap(inputs, scored),
            doubts.misordered(scored) or doubts.no_better_than_chance(scored),
        ]

    credit, inside = scored.credit(), scored.members
    metrics = {"accuracy": credit[~inside].mean(), "member_accuracy": credit[inside].mean()}
    if baseline := model_free_auc(inputs, scored.labels, inside, options.seed):
        metrics |= dict(
            zip(("model_free_auc", "model_free_auc_low", "model_free_auc_high"), baseline, strict=True)
        )
    warnings = [doubt for doubt in (*found, doubts.unlike_in_kind(baseline)) if doubt]
    rows = {"Rows": f"{inside.sum():,} members, {(~inside).sum():,} non-members", "Outputs": scored.kind}
    scored = replace(scored, facts=scored.facts | rows)

    store = Store(out)
    with store.locked():
        records = [record_of(trial, scored, metrics, warnings, options.seed, store) for trial in trials]
        results = Results(out, f"audit of {scored.name}", records)
        return results, publish_judged(results, gate)


def _attack_predictions(source: Any, options: Options) -> tuple[Scored, list[Trial]]:
    others = tuple(name for name in Options.model_fields if name not in FOR_PREDICTIONS)
    options.refuse(others, "a table of predictions holds its answers already, and no model to ask")
    table = source if isinstance(source, pd.DataFrame) else Path(source).expanduser()
    scored = read_predictions(
        table, options.label or "label", options.outputs or "probabilities", options.classes
    )
    return scored, Membership(scored, options.seed).on_predictions()


def _attack_model(
    source: Any, members: Any, non_members: Any, options: Options
) -> tuple[Scored, Inputs, list[Trial]]:
    if members is None or non_members is None:
        raise InputError(
            "give --members, rows that the model was trained on, and --non-members, like rows that it was not"
        )
    seed, tensors = options.seed, holds_tensors(members)
    with closing(open_model(source, options, tensors)) as model:
        train = training_of(model, options)
        scored, candidates, witness = question(
            model, read_candidates(model, members, non_members, options), options
        )
        train = train or model.trainer(scored.classes)
        trials = Membership(scored, seed).on_model(witness, candidates, train, options.references, tensors)
        if are_images(candidates.inputs):
            trials += Inversion(witness, np.asarray(candidates.inputs), scored, seed).trials(
                options.inversion_queries
            )
    sent = {"Rows sent to the model": f"{witness.meter.used:,}"}
    return replace(scored, facts=scored.facts | sent), candidates.inputs, trials


def _check_folder(out: Path, sources: list[Any]) -> None:
    """Before the work, so that none is lost."""
    if blocking := next((path for path in (out, *out.parents) if path.exists() and not path.is_dir()), None):
        raise InputError(f"{out} cannot be used as the results folder: {blocking} is a file")
    files = {Path(source).resolve() for source in sources if isinstance(source, str | PathLike)}
    if (written := (out / "results.csv").resolve()) in files:
        raise InputError(f"{written} would be overwritten by the audit's results; give another --out")
