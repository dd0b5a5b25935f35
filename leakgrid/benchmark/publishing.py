"""Write a results folder, with the gate's verdict at the top of its report, and read one back."""

from dataclasses import replace
from pathlib import Path

from leakgrid.benchmark.store import Store
from leakgrid.games.registry import QUESTIONS
from leakgrid.gate import sweep_report, verdict_report
from leakgrid.gate.ceilings import Verdict
from leakgrid.gate.rules import FILE, Gate
from leakgrid.reports.publish import SHOWN, publish
from leakgrid.reports.results import RECORDS, Results

WRITTEN = (RECORDS, FILE, *SHOWN, *(sheet.file for question in QUESTIONS for sheet in question.sheets))


def read_results(folder: Path) -> Results:
    return Results.read(folder, QUESTIONS)


def publish_judged(results: Results, gate: Gate) -> Verdict:
    verdict = gate.judge(results.records)
    # If the disk fills, an earlier model's pass must not stay beside the new results.
    for name in SHOWN:
        (results.folder / name).unlink(missing_ok=True)
    results.write()
    gate.write(results.folder)
    first = [verdict_report.section(results, verdict), sweep_report.section(verdict.sweeps)]
    publish(replace(results, ceilings=gate.ceilings), first=first)
    return verdict


def republish(folder: Path) -> tuple[Results, Verdict]:
    """Write a results folder's tables and reports again, from its records."""
    read_results(folder)  # Before the lock, which would make a store in a folder that holds no results.
    with Store(folder).locked():
        results = read_results(folder)
        return results, publish_judged(results, Gate.read(folder))
