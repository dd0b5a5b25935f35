"""Write a results folder, with the gate's verdict at the top of its report, and read one back."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from leakgrid.benchmark.catalog import DATA
from leakgrid.benchmark.protocol import with_published
from leakgrid.benchmark.store import Store
from leakgrid.defenses.pate import report as pate_report
from leakgrid.games.registry import QUESTIONS
from leakgrid.gate import sweeps, verdict_report
from leakgrid.gate.ceilings import Gate, Verdict
from leakgrid.reports.folder import (
    FILES,
    OVERRULED,
    SCORECARD_MARKDOWN,
    SCORECARD_TEX,
    SHARED_PAGE,
    kept_private,
)
from leakgrid.reports.publish import publish, sheets_of
from leakgrid.reports.results import Results
from leakgrid.reports.scorecard import views as scorecard
from leakgrid.targets.trained.factory import swaps_section
from leakgrid.utils.errors import InputError

SHEETS = {sheet.file: sheet for sheet in sheets_of(QUESTIONS)}
WRITTEN = (*FILES, *SHEETS)
SECTIONS = pate_report.section, swaps_section


def read_results(folder: Path) -> Results:
    return with_published(Results.read(folder, QUESTIONS))


def private_unless_published(folder: Path, data: Iterable[Mapping[str, Any]]) -> AbstractContextManager[None]:
    """`data` has the settings of each cell's data. They are empty for a given model."""
    return nullcontext() if all(map(_is_published, data)) else kept_private(folder, SHEETS)


def _is_published(data: Mapping[str, Any]) -> bool:
    entry = DATA.entries.get(data.get("name", ""))
    return bool(entry and entry.module.startswith(f"{DATA.package}.") and "path" not in data)


def publish_judged(results: Results, gate: Gate) -> Verdict:
    """New results take the place of the folder's, file by file."""
    results.write()
    gate.write(results.folder)
    for name in (OVERRULED, SHARED_PAGE):
        (results.folder / name).unlink(missing_ok=True)
    for name, sheet in SHEETS.items():
        with suppress(OSError), (results.folder / name).open("rb") as file:
            # An earlier run's must go, but not a user's own file of that name.
            if file.read(200).startswith(",".join(sheet.leading).encode()):
                for old in (name, *(SCORECARD_MARKDOWN, SCORECARD_TEX) * (sheet is scorecard.SHEET)):
                    (results.folder / old).unlink(missing_ok=True)
    return _publish(results, gate)


def republish(folder: Path) -> tuple[Results, Verdict]:
    """Write a results folder's tables and reports again, from its records."""
    records = read_results(folder).records  # First, or a folder with no results would be given a store.
    data = [record.settings.get("data", {}) for record in records]
    with private_unless_published(folder, data), Store(folder).locked():
        results = read_results(folder)
        _check_store(results)
        verdict = _publish(results, Gate.read(folder))
        (folder / SHARED_PAGE).unlink(missing_ok=True)
        return results, verdict


def _check_store(results: Results) -> None:
    """The whole store may have been deleted. A report from a part of it would be worse than the old one."""
    paths = sorted({path for r in results.records for path in (r.evidence, r.answers) if path})
    stages, store = [(results.folder / path).parent for path in paths], Store(results.folder)
    damaged = [stage for stage in stages if not store.has_tensors(stage.name)]
    if damaged and any(stage.exists() for stage in stages):
        raise InputError(
            f"{damaged[0]} is damaged or missing, so the report was left as it is; "
            "run the grid or the audit again to rebuild it"
        )


def _publish(results: Results, gate: Gate) -> Verdict:
    verdict = gate.judge(results.records)
    first = [verdict_report.section(results, verdict), sweeps.section(verdict.sweeps)]
    publish(replace(results, ceilings=gate.ceilings, floors=gate.floors, sections=SECTIONS), first=first)
    return verdict
