"""The command that audits a user's own model."""

from pathlib import Path
from typing import Annotated, Any

import typer

from leakgrid.cli.common import FAILED, STATUS, AcceptLossOnly, Junit, Max, Out, summarise

MODEL = (
    "A CSV or Parquet table of predictions (member, label, one score column per class), an ONNX file, "
    "a server's URL, or FILE.py:FUNCTION for a function that returns the model."
)


def _option(metavar: str, text: str) -> Any:
    return typer.Option(help=text, metavar=metavar)


def audit(
    context: typer.Context,
    model: Annotated[str, typer.Argument(help=MODEL, metavar="MODEL")],
    members: Annotated[
        Path | None, _option("FILE", "Rows that it was trained on: a table, an npz file or an image folder.")
    ] = None,
    non_members: Annotated[Path | None, _option("FILE", "Like rows that it was not trained on.")] = None,
    label: Annotated[str | None, _option("COLUMN", "Holds the true class. Default: label.")] = None,
    outputs: Annotated[str | None, _option("probabilities|logits|labels", "What the model gives.")] = None,
    ceilings: Max = None,
    accept_loss_only: AcceptLossOnly = False,
    train: Annotated[
        str | None, _option("FILE.py:FUNCTION", "Trains a like model on (inputs, labels), for LiRA and RMIA.")
    ] = None,
    references: Annotated[int | None, _option("N", "Reference models to train. Default: 16.")] = None,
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
    timeout: Annotated[
        float | None, _option("SECONDS", "How long a server may be silent. Default: 30.")
    ] = None,
    retries: Annotated[int | None, _option("N", "Further tries of a failed request. Default: 4.")] = None,
    seed: Annotated[int | None, _option("N", "Default: 0.")] = None,
    junit: Junit = None,
    out: Out = Path("leakgrid-out"),
) -> None:
    """Attack your own model as strongly as the access allows. LEAKGRID_TOKEN holds a server's token."""
    from leakgrid.benchmark.auditing.api import run_audit
    from leakgrid.benchmark.auditing.options import Options
    from leakgrid.reports.ceilings import parse_ceilings
    from leakgrid.reports.gate import Gate
    from leakgrid.reports.junit import ceiling_cases, write_junit

    options = Options.of(**{name: context.params[name] for name in Options.model_fields})
    gate = Gate(ceilings=parse_ceilings(ceilings or []), accept_loss_only=accept_loss_only)
    results, verdict = run_audit(model, members, non_members, options, gate, out)
    summarise(results, verdict)
    if junit:
        write_junit(junit, f"leakgrid {results.title}", ceiling_cases(verdict))
    failed = any(record.status == "failed" for record in results.records)
    raise typer.Exit(FAILED if failed else STATUS[verdict.outcome])
