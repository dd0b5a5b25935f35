"""Verdicts as JUnit XML, which CI systems show as test results."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from leakgrid.gate.ceilings import Verdict
from leakgrid.gate.findings import Outcome
from leakgrid.reports.render import printable
from leakgrid.utils.files import write_atomically

# JUnit has no word for inconclusive, and "skipped" would show as green.
_ELEMENTS: dict[Outcome, str] = {"fail": "failure", "inconclusive": "error"}


class Case(NamedTuple):
    group: str
    name: str
    outcome: Outcome
    message: str


def ceiling_cases(verdict: Verdict) -> list[Case]:
    cases = []
    for found in verdict.findings:
        name = f"{found.metric} at {'least' if found.is_floor else 'most'} {found.ceiling:g}"
        cases.append(Case(", ".join(found.model), name, found.outcome, f"{found.measured}: {found.reason}"))
    return cases


def write_junit(path: Path, name: str, cases: Sequence[Case]) -> None:
    outcomes = [case.outcome for case in cases]
    counts = {f"{element}s": str(outcomes.count(outcome)) for outcome, element in _ELEMENTS.items()}
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", counts, name=printable(name), tests=str(len(cases)))
    for case in cases:
        test = SubElement(suite, "testcase", classname=printable(case.group), name=printable(case.name))
        if case.outcome == "pass":
            SubElement(test, "system-out").text = printable(case.message)
        else:
            SubElement(test, _ELEMENTS[case.outcome], message=printable(case.message), type=case.outcome)
    indent(root)
    write_atomically(path, tostring(root, "utf-8", xml_declaration=True))
