"""Verdicts as JUnit XML, which CI systems show as test results."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from leakgrid.gate.ceilings import Verdict
from leakgrid.gate.findings import Outcome
from leakgrid.reports.render import printable
from leakgrid.utils.files import write_atomically

# JUnit has no word for inconclusive, and "skipped" would show as green.
_ELEMENTS: dict[Outcome, str] = {"fail": "failure", "inconclusive": "error"}


@dataclass(frozen=True)
class Case:
    group: str
    name: str
    outcome: Outcome
    message: str


def ceiling_cases(verdict: Verdict) -> list[Case]:
    return [
        Case(
            f"{found.target}, {found.defense}",
            f"{found.metric} at most {found.ceiling:g}",
            found.outcome,
            f"{found.measured}: {found.reason}",
        )
        for found in verdict.findings
    ]


def write_junit(path: Path, name: str, cases: Sequence[Case]) -> None:
    outcomes = [case.outcome for case in cases]
    counts = {f"{element}s": str(outcomes.count(outcome)) for outcome, element in _ELEMENTS.items()}
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", counts, name=printable(name), tests=str(len(cases)))
    for case in cases:
        test = ElementTree.SubElement(
            suite, "testcase", classname=printable(case.group), name=printable(case.name)
        )
        if case.outcome == "pass":
            ElementTree.SubElement(test, "system-out").text = printable(case.message)
        else:
            ElementTree.SubElement(
                test, _ELEMENTS[case.outcome], message=printable(case.message), type=case.outcome
            )
    ElementTree.indent(root)
    write_atomically(path, ElementTree.tostring(root, "utf-8", xml_declaration=True))
