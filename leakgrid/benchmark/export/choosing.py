"""Which stored model the user means, and whether it may leave the results folder."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from leakgrid.benchmark.catalog import bare
from leakgrid.benchmark.sweep import as_table
from leakgrid.core.record import UNDEFENDED, Record
from leakgrid.games.registry import QUESTIONS
from leakgrid.reports.boards import grouped
from leakgrid.reports.overview import short_names
from leakgrid.reports.who_pays import to_release
from leakgrid.utils.errors import InputError

MOST_LISTED = 40


def chosen(records: Sequence[Record], defense: str, target: str | None, seed: int | None) -> list[Record]:
    """All the records of the one target, defense and seed that match. The model to export comes first."""
    if not (trained := [record for record in records if not record.is_given]):
        raise InputError("these results are of a model that you gave, so its file is yours already")
    exact = [record for record in trained if bare(record.defense) == bare(defense)]
    found = exact or [record for record in trained if _has_defense(record, defense)]
    if target is not None:
        exact = [record for record in found if bare(record.target) == bare(target)]
        found = exact or [record for record in found if bare(target) in map(bare, _names_of(record.target))]
    found = [record for record in found if seed in (None, record.seed)]
    if len(models := grouped(found, _options)) != 1:
        options = list(models or dict.fromkeys(map(_options, trained)))
        more = f"\n  and {len(options) - MOST_LISTED:,} more" * (len(options) > MOST_LISTED)
        fault = "several models match; give one of these" if models else "no model matches; there are these"
        raise InputError(f"{fault}:" + "".join(f"\n  {each}" for each in options[:MOST_LISTED]) + more)
    if not (own := to_release(found)):
        raise InputError(f"no cell of {found[0].defense} finished: {found[0].reason}")
    if (training := own[0].training) is None:
        raise InputError(
            "an earlier leakgrid wrote these results, and did not keep enough; run the grid again"
        )
    if any(question.contradicts(record) for question in QUESTIONS for record in found):
        raise InputError(
            f"an attack contradicts the ε of {own[0].defense}, so mend the defense before a release"
        )
    if training.canaries:
        raise InputError(
            f"every model of {own[0].defense} was trained with planted canaries, so none is for release; "
            "add an attack that plants none to the grid, such as knockoff, or lira without worst_case"
        )
    return [*own, *(record for record in found if record not in own)]


def _options(record: Record) -> str:
    return shlex.join(["--defense", record.defense, "--target", record.target, "--seed", str(record.seed)])


def _names_of(target: str) -> list[str]:
    """Its label without settings, and its model with and without them."""
    short = short_names([target])[target]
    return [short, short.rpartition("/")[0], target.rpartition("/")[0]]


def _has_defense(record: Record, spec: str) -> bool:
    """Settings that the user leaves out may be anything."""
    steps = [record.settings["training"], *record.settings["outputs"]]
    wanted = [as_table(step) for step in spec.split(" + ")]
    steps = steps[1:] if steps[0]["name"] == UNDEFENDED and len(steps) > len(wanted) else steps
    return len(steps) == len(wanted) and all(map(_has_settings, steps, wanted))


def _has_settings(settings: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    def plain(value: Any) -> Any:
        return bare(value) if isinstance(value, str) else value

    known = {bare(key): plain(value) for key, value in settings.items()}
    return all(known.get(bare(key), ...) == plain(value) for key, value in wanted.items())
