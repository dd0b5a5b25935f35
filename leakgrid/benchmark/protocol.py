"""A track's protocol: what its grid holds fixed, and the rows that were published under it."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from leakgrid.core.cell import Cell
from leakgrid.reports.results import PROTOCOL, Results
from leakgrid.utils.errors import InputError

PUBLISHED = Path(__file__).parent / "published"
"""Each track's `scorecard.csv`, under the track's name."""


def protocol_of(name: str, version: Any, cells: Sequence[Cell]) -> str:
    """Its fingerprint covers the targets, the data, the attacks and the seeds, but not the defenses."""
    if type(version) is not int or version < 1:
        raise InputError(f"{name}: protocol is a version, a whole number from 1 up, not {version!r}")
    fixed = sorted({(cell.target.label, cell.attack.label, cell.seed) for cell in cells})
    return f"{name}/v{version}/{hashlib.sha256(repr(fixed).encode()).hexdigest()[:8]}"


def with_published(results: Results) -> Results:
    """With the rows that were published under the very protocol of its records, if any were."""
    if len(protocols := {record.protocol for record in results.records} - {""}) != 1:
        return results
    for path in PUBLISHED.glob("*.csv"):
        if set((rows := pd.read_csv(path))[PROTOCOL]) == protocols:
            return replace(results, published=rows)
    return results
