"""An audit takes as options what a grid takes as keys. Advice must name those that its reader has."""

import re

from leakgrid.core.notice import Notice
from leakgrid.core.record import Record
from leakgrid.reports.commands import keyword_of
from leakgrid.targets.given.target import Given


def in_grid_terms(text: str) -> str:
    """
    >>> in_grid_terms("give --group COLUMN, or give --accept-loss-only")
    'give the setting `groups`, or give --accept-loss-only'
    """

    def as_key(option: re.Match[str]) -> str:
        key = keyword_of(option[1])
        place = " (of the data, for a trained target)" * (key == "person")
        return f"the setting `{key}`{place}" if key in Given.grid_keys() else option[0]

    return re.sub(r"(?<![\w'-])(--[a-z][a-z-]*)(?: [A-Z]{2,}\b)?", as_key, text)


def for_a_grid(record: Record) -> Record:
    def reworded(notice: Notice) -> Notice:
        return Notice.of(vars(notice) | {"wording": in_grid_terms(notice.wording)})

    single = {
        name: (notice := getattr(record, name)) and reworded(notice) for name in ("reason", "stored_rows")
    }
    return record.model_copy(update=single | {"warnings": tuple(map(reworded, record.warnings))})
