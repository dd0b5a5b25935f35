"""A report that may leave the building. Whatever is not known to be safe is left out.

It is made from copies of the records that have no tensors, no messages, and no word that leakgrid does not
itself ship. Of what the games make from those, only the blocks that are vouched for are kept.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from leakgrid.benchmark.catalog import ATTACKS, DATA, DEFENSES, MODELS
from leakgrid.benchmark.grid import SUITES
from leakgrid.benchmark.publishing import read_results
from leakgrid.core.component import PLUG_IN
from leakgrid.core.notice import WITHHELD, Notice
from leakgrid.core.record import AS_GIVEN, Guarantee, Record, Training
from leakgrid.games.registry import QUESTIONS
from leakgrid.gate import verdict_report
from leakgrid.gate.ceilings import Gate
from leakgrid.gate.findings import Cause, Finding
from leakgrid.reports.folder import SHARED_PAGE
from leakgrid.reports.publish import publish_shared
from leakgrid.reports.results import Results
from leakgrid.reports.scorecard.card import Scorecard

NOT_SHARED = "not shared"
REMARK = "This is a copy for sharing: it leaves out rows, texts, pictures of the data, names and paths."
KEPT = {"seed", "game", "status", "access", "queries", "seconds", "provenance", "clears", "added", "noisy"}
"""A record's fields that say nothing of the data. One that is added later stays behind."""


def share_report(folder: Path) -> Path:
    results, gate = read_results(folder), Gate.read(folder)
    verdict, names = gate.judge(results.records), _Names()
    records = [_public(record, names) for record in results.records]
    if (card := Scorecard.of(results)) and card.mismatches:  # The published rows that show it stay behind.
        records = [record.model_copy(update={"warnings": (WITHHELD,)}) for record in records]
    title = results.title if results.title.removesuffix(".toml") in SUITES else "a privacy audit"
    shared = Results(folder, title, records, QUESTIONS, ceilings=gate.ceilings, floors=gate.floors)
    private = {r.guarantee.epsilon for r in results.records if r.guarantee and not _public_guarantee(r)}
    verdict = replace(verdict, findings=[_renamed(f, names, private) for f in verdict.findings], sweeps=())
    publish_shared(shared, [verdict_report.section(shared, verdict, remark=REMARK)])
    return folder / SHARED_PAGE


class _Names:
    """A label stays if all its settings are numbers or leakgrid's own words. Any other gets a number."""

    def __init__(self) -> None:
        self._words = set(_shipped_words())
        self._aliases: dict[str, dict[str, str]] = defaultdict(dict, Defense={AS_GIVEN: AS_GIVEN})

    def alias(self, kind: str, label: str, *settings: Any) -> str:
        aliases = self._aliases[kind]
        if label not in aliases:
            name = settings[0].get("name") if settings and settings[0] else None
            numbered = f"{name if name in self._words - {'given'} else kind} #{len(aliases) + 1}"
            is_public = name not in (None, "given") and self.scrubbed(list(settings)) == list(settings)
            aliases[label] = label if is_public else numbered
        return aliases[label]

    def scrubbed(self, value: Any) -> Any:
        if isinstance(value, Mapping) and PLUG_IN in value:  # The names of its settings are its words too.
            return {"name": NOT_SHARED}
        if isinstance(value, Mapping):
            return {key: self.scrubbed(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [self.scrubbed(inner) for inner in value]
        return NOT_SHARED if isinstance(value, str) and value not in self._words else value


def _shipped_words() -> Iterator[str]:
    """The built-in components' names, and their settings' defaults and choices."""

    def choices(annotation: Any) -> Iterator[str]:
        for argument in get_args(annotation):
            yield from [argument] if isinstance(argument, str) else choices(argument)

    for catalog in (MODELS, DATA, DEFENSES, ATTACKS):
        for name in catalog.built_in:
            yield name
            for field in catalog[name].grid_keys().values():
                yield from choices(field.annotation)
                yield from [field.default] if isinstance(field.default, str) else []


def _public(record: Record, names: _Names) -> Record:
    settings = record.settings
    model = [] if record.is_given else [settings.get("target"), settings.get("data")]
    attack = names.alias("Attack", record.attack, settings.get("attack"))
    defense = names.alias("Defense", record.defense, settings.get("training"), *settings.get("outputs", []))
    return Record(
        **record.model_dump(include=KEPT),
        target=names.alias("Model", record.target, *model),
        # The reports know the control by its name.
        defense=defense if not record.is_control or defense == record.defense else f"untrained + {defense}",
        attack=attack,
        baseline=record.baseline if defense == record.defense else record.baseline and NOT_SHARED,
        knowledge=record.knowledge if attack == record.attack or record.knowledge == "none" else NOT_SHARED,
        reason=record.reason and WITHHELD,
        warnings=(WITHHELD,) if record.warnings else (),
        stored_rows=record.stored_rows and Notice("stored rows", Cause.STORED_ROWS.value),
        training=record.training and Training(share=record.training.share, canaries=record.training.canaries),
        outside_data=record.outside_data and NOT_SHARED,
        guarantee=_public_guarantee(record),
        metrics={column: value for column, value in record.metrics.items() if not isinstance(value, str)},
        details=_without_messages(record.details),
        settings=names.scrubbed(settings),
    )


def _public_guarantee(record: Record) -> Guarantee | None:
    if not (guarantee := record.guarantee) or not guarantee.is_public:
        return None
    settings = record.settings
    parts = settings.get("data", {}), settings.get("training", {}), *settings.get("outputs", [])
    if not any(PLUG_IN in part for part in parts):
        return guarantee
    caveat = guarantee.caveat and (Notice.of(f"with a caveat; {WITHHELD}"),)  # It may name the plug-in.
    return guarantee.model_copy(update={"accountant": NOT_SHARED, "caveat": caveat})


def _without_messages(details: Mapping[str, Any]) -> dict[str, Any]:
    """The games need their details to draw at all. The blocks that show any text from them are private."""
    kept = {key: details[key] for key in ("training", "attack", "score") if key in details}
    if kept.get("score", {}).get("copy_warning"):
        kept["score"] = kept["score"] | {"copy_warning": WITHHELD}
    return kept


def _renamed(found: Finding, names: _Names, private: set[float]) -> Finding:
    """A refuted epsilon is its finding's ceiling, and is no less private for being refuted."""
    return replace(
        found,
        target=names.alias("Model", found.target),
        defense=names.alias("Defense", found.defense),
        attack=found.attack and names.alias("Attack", found.attack),
        ceiling=math.nan if found.cause == Cause.CLAIM and found.ceiling in private else found.ceiling,
        interval=None if found.metric == "epsilon" and private else found.interval,
        reason=found.cause.value + (f", {found.caveat}" if found.caveat else ""),
    )
