"""How a run was made, in enough detail for another person to repeat it."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from leakgrid.core.component import PLUG_IN
from leakgrid.core.record import UNDEFENDED, Record
from leakgrid.reports.blocks import Block, Listing, Row, Section, Table
from leakgrid.reports.boards import grouped
from leakgrid.reports.commands import again
from leakgrid.reports.results import Results
from leakgrid.reports.standings import NO_GAIN

INTRODUCTION = (
    "Each model was attacked once for each seed, and its defenses share those seeds. After a figure, ± is "
    "half of a 95% t interval over the seeds, and brackets hold a 95% interval. A model that leakgrid trains "
    "is read against an untrained control, and a given one against chance. A defense makes a difference only "
    "if the change is beyond the noise of the seeds and of the rows, and is at least "
    f"{NO_GAIN:.0%} of the leakage. Its cost is the accuracy that it gives up against the same model, "
    "trained on the same rows with the same features, without it."
)


def section(results: Results) -> Section:
    asked = [record for record in results.records if not record.added]
    blocks: list[Block] = [_run(results).shareable()]
    if results.command:
        note = "Run it beside the same files." + " URL stands for an address." * ("URL" in again(results))
        blocks.append(Listing("Command", note, again(results)))
    if trained := [record for record in asked if not record.is_given and "data" in record.settings]:
        note = "Save this as grid.toml, and run it with: leakgrid run grid.toml. It gives every setting."
        blocks.append(Listing("Grid", note, grid_text(trained, results.ceilings, results.floors)).shareable())
    settings = _settings([record for record in results.records if record.is_given])
    return Section.of("Method", INTRODUCTION, *blocks, settings.shareable())


def _run(results: Results) -> Table:
    records = results.records
    facts = {"Seeds": ", ".join(map(str, sorted({record.seed for record in records})))}
    for name, pairs in grouped((p for r in records for p in r.provenance.items()), lambda p: p[0]).items():
        facts["Device" if name == "device" else name] = "; ".join(sorted({value for _, value in pairs}))
    for record in records:
        if revision := record.settings.get("target", {}).get("revision"):
            facts[f"Revision of {record.target}"] = revision
        for part in (*record.settings.values(), *record.settings.get("outputs", [])):
            if isinstance(part, Mapping) and PLUG_IN in part:
                facts[f"Plug-in {part['name']}"] = f"from {part[PLUG_IN]}"
    by_status = grouped(records, lambda record: record.status.replace("_", " "))
    facts["Cells"] = ", ".join(f"{len(group):,} {status}" for status, group in by_status.items())
    facts["Ceilings"] = ", ".join(f"{name}={most:g}" for name, most in results.ceilings.items()) or "none"
    if results.floors:
        facts["Floors"] = ", ".join(f"{name}={least:g}" for name, least in results.floors.items())
    note = (
        "With the same versions, device and threads, the figures repeat. Otherwise they differ as seeds do."
    )
    return Table("The run", note, ["Fact", "Value"], [Row(fact) for fact in facts.items()])


def _settings(records: Sequence[Record]) -> Table:
    rows = {}
    for record in records:
        options = record.settings.get("target", {}).get("options", {})
        parts = [(record.target, options), (record.attack, record.settings.get("attack", {}))]
        parts += [(record.defense, output) for output in record.settings.get("outputs", [])]
        for name, settings in parts:
            if shown := ", ".join(_pairs({k: v for k, v in settings.items() if k != "name" and v != []})):
                rows[name, shown] = Row([name, shown])
    note = "Those that are not shown were left unset."
    return Table("Settings", note, ["Of", "Settings"], list(rows.values()))


def grid_text(records: Sequence[Record], ceilings: Mapping[str, float], floors: Mapping[str, float]) -> str:
    """A grid of exactly these cells. Defenses that faced the same attacks and seeds share a part."""
    cells = grouped(records, lambda record: _cell(record.settings))
    seeds = {cell: _toml(sorted(record.seed for record in group)) for cell, group in cells.items()}
    models = grouped(cells, lambda cell: (*cell[:2], seeds[cell]))
    attacks = {model: tuple(cell[2] for cell in group) for model, group in models.items()}
    parts = [f"{key} = {_toml(limits)}" for key, limits in {"max": ceilings, "min": floors}.items() if limits]
    for (target, some_seeds, faced), group in grouped(models, lambda m: (m[0], m[2], attacks[m])).items():
        axes = {"targets": [target], "defenses": [model[1] for model in group], "attacks": faced}
        lines = {axis: "".join(f"    {entry},\n" for entry in entries) for axis, entries in axes.items()}
        lists = (f"{axis} = [\n{text}]" for axis, text in lines.items())
        parts.append("\n".join(["[[parts]]", f"seeds = {some_seeds}", *lists]))
    return "\n\n".join(parts)


def _cell(settings: Mapping[str, Any]) -> tuple[str, str, str]:
    """Its target, its defense and its attack, each as TOML."""
    recipe = {key: value for key, value in settings["target"].items() if key not in ("name", "revision")}
    target = {"model": settings["target"]["name"], "data": settings["data"]} | recipe
    steps = [settings["training"], *settings["outputs"]]
    first, *then = steps[1:] if len(steps) > 1 and steps[0]["name"] == UNDEFENDED else steps
    return _toml(target), _toml(first | {"then": then or None}), _toml(settings["attack"])


def _toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{{ {', '.join(_pairs(value))} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(value, ensure_ascii=False)


def _pairs(settings: Mapping[str, Any]) -> list[str]:
    given = {key: value for key, value in settings.items() if value is not None}
    return [f"{key} = {_toml(value)}" for key, value in given.items() if key not in ("version", PLUG_IN)]
