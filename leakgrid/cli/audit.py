"""The command that audits a user's own model."""

from pathlib import Path
from typing import Annotated, Any

import typer

from leakgrid.cli.common import (
    AcceptLossOnly,
    DataDir,
    Device,
    Junit,
    Max,
    Out,
    Scheduler,
    Workers,
    conclude,
    importing,
    typed,
)

MODEL = (
    "A CSV or Parquet table of predictions (member, label, one score column per class), an ONNX file, "
    "a language model's Hugging Face folder or name, a server's URL, or "
    "FILE.py:FUNCTION for a function that returns the model."
)


def _option(metavar: str, text: str) -> Any:
    return typer.Option(help=text, metavar=metavar)


def audit(
    context: typer.Context,
    model: Annotated[str, typer.Argument(help=MODEL, metavar="MODEL")],
    members: Annotated[
        Path | None, _option("FILE", "All the rows that trained it: a table, an npz file, images or texts.")
    ] = None,
    non_members: Annotated[Path | None, _option("FILE", "Like rows that it was not trained on.")] = None,
    label: Annotated[
        str | None, _option("COLUMN", "Holds the true class or value; A,B for several. Default: label.")
    ] = None,
    outputs: Annotated[
        str | None, _option("probabilities|logits|labels|values", "What the model gives.")
    ] = None,
    ceilings: Max = None,
    accept_loss_only: AcceptLossOnly = False,
    person: Annotated[
        str | None, _option("COLUMN", "Says whose each row is, if a person has several rows.")
    ] = None,
    groups: Annotated[
        list[str] | None,
        typer.Option("--group", metavar="COLUMN", help="Give figures for each of its groups. Repeatable."),
    ] = None,
    sensitive: Annotated[
        list[str] | None, _option("COLUMN", "Test whether this input can be inferred. Repeatable.")
    ] = None,
    train: Annotated[
        str | None, _option("FILE.py:FUNCTION", "Trains a like model on (inputs, labels), for LiRA and RMIA.")
    ] = None,
    references: Annotated[int | None, _option("N", "Reference models to train. Default: 16.")] = None,
    trained_on: Annotated[
        str | None, _option("N", "It was trained on N rows; the members are a sample.")
    ] = None,
    release: Annotated[
        str | None, _option("model|answers", "What others will get. Default for a local model: model.")
    ] = None,
    attacks: Annotated[
        list[str] | None,
        typer.Option("--attack", metavar="NAME", help="Run this in place of the usual ones. Repeatable."),
    ] = None,
    defenses: Annotated[
        list[str] | None,
        typer.Option(
            "--defense",
            metavar="NAME",
            help="Also try it behind this, as in 'rounding(decimals=1)'. Repeatable.",
        ),
    ] = None,
    base: Annotated[str | None, _option("MODEL", "The language model that it was fine-tuned from.")] = None,
    text: Annotated[str | None, _option("COLUMN", "Holds the texts. Default: text.")] = None,
    canaries: Annotated[Path | None, _option("FILE", "The canaries.json of `leakgrid plant`.")] = None,
    window: Annotated[int | None, _option("N", "Tokens read at once. Default: up to 2,048.")] = None,
    score_prompts: Annotated[
        bool, typer.Option("--score-prompts", help="Lead with whole texts. Every part is scored anyway.")
    ] = False,
    patterns: Annotated[
        list[str] | None,
        typer.Option("--pattern", metavar="REGEX", help="Also counts as personal data. Repeatable."),
    ] = None,
    show_personal: Annotated[
        bool, typer.Option("--show-personal", help="Show personal data in the report unmasked.")
    ] = False,
    served_model: Annotated[
        str | None, _option("NAME", "Which of a server's language models to ask.")
    ] = None,
    classes: Annotated[str | None, _option("A,B,...", "The class of each score. Default: sorted.")] = None,
    columns: Annotated[str | None, _option("A,B,...", "The header, for tables that have none.")] = None,
    output_name: Annotated[str | None, _option("NAME", "Which of several outputs holds the scores.")] = None,
    image_size: Annotated[str | None, _option("HEIGHTxWIDTH", "Resize image files.")] = None,
    pixels: Annotated[
        str | None, _option("0..1|-1..1|0..255|imagenet", "The pixels that it takes. Image files: 0..1.")
    ] = None,
    inversion_queries: Annotated[str | None, _option("N", "Spend so many on drawing the classes.")] = None,
    budget: Annotated[str | None, _option("N", "Send at most so many rows, retries included.")] = None,
    batch_size: Annotated[int | None, _option("N", "Rows per request. Over HTTP: 64.")] = None,
    timeout: Annotated[float | None, _option("SECONDS", "How long a reply may take. Default: 30.")] = None,
    retries: Annotated[int | None, _option("N", "Further tries of a failed request. Default: 4.")] = None,
    concurrency: Annotated[int | None, _option("N", "Requests sent at a time. Default: 4.")] = None,
    seed: Annotated[int | None, _option("N", "Default: 0.")] = None,
    data_dir: DataDir = None,
    device: Device = "auto",
    workers: Workers = None,
    scheduler: Scheduler = None,
    junit: Junit = None,
    out: Out = Path("leakgrid-out"),
) -> None:
    """Attack your own model as strongly as the access allows. LEAKGRID_TOKEN holds a server's token."""
    with importing():
        from leakgrid.benchmark.api import Engine
        from leakgrid.benchmark.audit import run_audit
        from leakgrid.gate.ceilings import parse_ceilings
        from leakgrid.gate.junit import ceiling_cases, write_junit
        from leakgrid.models.options import Options

    arguments = {
        name: context.params[name] for name in (*Options.model_fields, "members", "non_members", "train")
    }
    engine = Engine(out, data_dir, device, workers, scheduler, accept_loss_only, junit, typed())
    results, verdict = run_audit(
        engine, arguments | {"source": model}, parse_ceilings(ceilings or []), attacks or [], defenses or []
    )
    if junit:
        write_junit(junit, f"leakgrid {results.title}", ceiling_cases(verdict))
    conclude(results, verdict)
