"""The command that audits a user's own model."""

from pathlib import Path
from typing import Annotated, Any

import typer

from leakgrid.cli import common

MODEL = (
    "A CSV or Parquet table of predictions (member, label, one score column per class), an ONNX file, "
    "the Hugging Face folder or name of a classifier or a language model, a server's URL, or "
    "FILE.py:FUNCTION for a function that returns the model."
)
MEMBERS = "All the rows that trained it: a table, an npz file, images or texts."
DEFENSE = "Also try it behind this, as in 'rounding(decimals=1)'."
Several = list[str] | None


def _option(metavar: str, text: str) -> Any:
    return typer.Option(None, help=text, metavar=metavar)


def _switch(flag: str, text: str) -> Any:
    return typer.Option(False, flag, help=text)


def _file(text: str) -> Any:
    return typer.Option(help=text, metavar="FILE")


def _repeatable(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, help=f"{text} Repeatable.", metavar=metavar)


def audit(
    context: typer.Context,
    model: Annotated[str, typer.Argument(help=MODEL, metavar="MODEL")],
    members: Annotated[Path | None, _file(MEMBERS)] = None,
    non_members: Annotated[Path | None, _file("Like rows that it was not trained on.")] = None,
    label: str | None = _option("COLUMN", "Holds the true class or value; A,B for several. Default: label."),
    outputs: str | None = _option("probabilities|logits|labels|values", "What the model gives."),
    ceilings: common.Max = None,
    accept_loss_only: common.AcceptLossOnly = False,
    person: str | None = _option("COLUMN", "Says whose each row is, if a person has several rows."),
    groups: Annotated[
        Several, _repeatable("--group", "COLUMN", "Give figures for each of its groups.")
    ] = None,
    sensitive: Annotated[
        Several, _repeatable("--sensitive", "COLUMN", "Test whether this input can be inferred.")
    ] = None,
    train: str | None = _option(
        "FILE.py:FUNCTION", "Trains a like model on (inputs, labels), for LiRA and RMIA."
    ),
    references: int | None = _option("N", "Reference models to train. Default: 16."),
    trained_on: str | None = _option("N", "It was trained on N rows; the members are a sample."),
    release: str | None = _option("model|answers", "What others will get. Default for a local model: model."),
    attacks: Annotated[
        Several, _repeatable("--attack", "NAME", "Run this in place of the usual ones.")
    ] = None,
    defenses: Annotated[Several, _repeatable("--defense", "NAME", DEFENSE)] = None,
    base: str | None = _option("MODEL", "The Hugging Face model that it was fine-tuned from."),
    text: str | None = _option("COLUMN", "Holds the texts. Default: text."),
    canaries: Annotated[Path | None, _file("The canaries.json of `leakgrid plant`.")] = None,
    window: int | None = _option("N", "Tokens read at once. Default: up to 2,048."),
    score_prompts: bool = _switch("--score-prompts", "Lead with whole texts. Every part is scored anyway."),
    patterns: Annotated[Several, _repeatable("--pattern", "REGEX", "Also counts as personal data.")] = None,
    show_personal: bool = _switch("--show-personal", "Show personal data in the report unmasked."),
    served_model: str | None = _option("NAME", "Which of a server's language models to ask."),
    classes: str | None = _option("A,B,...", "The class of each score. Default: sorted."),
    columns: str | None = _option("A,B,...", "The header, for tables that have none."),
    output_name: str | None = _option("NAME", "Which of several outputs holds the scores."),
    image_size: str | None = _option("HEIGHTxWIDTH", "Resize image files."),
    pixels: str | None = _option(
        "0..1|-1..1|0..255|imagenet", "The pixels that it takes. Image files: 0..1."
    ),
    inversion_queries: str | None = _option("N", "Spend so many on drawing the classes."),
    budget: str | None = _option("N", "Send at most so many rows, retries included."),
    batch_size: int | None = _option("N", "Rows per request. Over HTTP: 64."),
    timeout: float | None = _option("SECONDS", "How long a reply may take. Default: 30."),
    retries: int | None = _option("N", "Further tries of a failed request. Default: 4."),
    concurrency: int | None = _option("N", "Requests sent at a time. Default: 4."),
    seed: int | None = _option("N", "Default: 0."),
    data_dir: common.DataDir = None,
    device: common.Device = "auto",
    workers: common.Workers = None,
    scheduler: common.Scheduler = None,
    junit: common.Junit = None,
    out: common.Out = Path("leakgrid-out"),
) -> None:
    """Attack your own model as strongly as the access allows. LEAKGRID_TOKEN holds a server's token."""
    with common.importing():
        from leakgrid.benchmark.api import Engine
        from leakgrid.benchmark.audit import run_audit
        from leakgrid.gate.ceilings import parse_ceilings
        from leakgrid.gate.junit import ceiling_cases, write_junit
        from leakgrid.models.options import Options

    given = (*Options.model_fields, "members", "non_members", "train")
    arguments = {name: context.params[name] for name in given} | {"source": model}
    engine = Engine(out, data_dir, device, workers, scheduler, accept_loss_only, junit, common.typed())
    limits = parse_ceilings(ceilings or [])
    results, verdict = run_audit(engine, arguments, limits, attacks or [], defenses or [])
    if junit:
        write_junit(junit, f"leakgrid {results.title}", ceiling_cases(verdict))
    common.conclude(results, verdict)
