"""Read a grid file or a shipped suite into cells. Every fault is listed before any work starts."""

import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from leakgrid.attacks.csmia import Csmia, WeightedCsmia
from leakgrid.benchmark.catalog import ATTACKS, DATA, DEFENSES, MODELS, bare
from leakgrid.benchmark.protocol import protocol_of
from leakgrid.benchmark.sweep import (
    MAX_CELLS,
    as_table,
    combinations_of,
    components,
    describe,
    known_keys,
    listed,
    missing,
    take,
)
from leakgrid.core.attack import Attack
from leakgrid.core.cell import Cell
from leakgrid.core.defense import ServingDefense, TrainingDefense
from leakgrid.core.record import UNDEFENDED
from leakgrid.core.target import BaseTarget, DataSource
from leakgrid.games.attribute.attack import AttributeAttack
from leakgrid.gate.ceilings import parse_ceilings, parse_floors
from leakgrid.targets.given.target import Given, PathOrObject
from leakgrid.utils.errors import InputError, suggest
from leakgrid.utils.files import read_text

SUITES = {path.stem: path for path in sorted((Path(__file__).parent / "suites").glob("*.toml"))}
AXES = ["seeds", "targets", "defenses", "attacks"]
MAX_GRID_BYTES = 2**20
TOML_ADVICE = {
    r"^\s*```": "delete the code fence",
    r"[\u2018\u2019\u201c-\u201e]": "use straight quotes",
    r"\u00a0": "replace the no-break space",
    r'"[^"]*\\': "write a path with / or in single quotes",
    r"\b(True|False|TRUE|FALSE)\b": "write true and false in lower case",
    r"=\s*\d+,\d": "write numbers as in 1234.5",
    r"=\s*(?!true|false)[A-Za-z]": "put text in quotes",
}
"""What to do about a line that TOML refuses, by what is in it."""

GridSource = str | Path | Mapping[str, Any]


@dataclass(frozen=True)
class Grid:
    name: str
    description: str
    cells: list[Cell]
    ceilings: dict[str, float]
    path: Path | None = None
    is_audit: bool = False
    floors: dict[str, float] = field(default_factory=dict)
    protocol: str = ""
    """Its name, version and fingerprint, if the grid is a track of a benchmark."""
    entered: frozenset[str] = frozenset()
    """The attacks that were added to its own."""
    only_compared: tuple[str, ...] = ()
    """Defenses that run only for the others to be read against, so no ceiling or floor holds for them."""

    @property
    def files(self) -> list[Path]:
        """All that it reads of the user's."""
        parts = ((cell.target, cell.training, *cell.outputs, cell.attack) for cell in self.cells)
        distinct = {id(component): component for each in parts for component in each}
        named = [path for component in distinct.values() for path in component.files()]
        return [self.path, *named] if self.path else named

    def with_limits(self, ceilings: Iterable[str], floors: Iterable[str]) -> "Grid":
        """Those given on the command line take the place of the file's, metric by metric."""
        return replace(
            self, ceilings=self.ceilings | parse_ceilings(ceilings), floors=self.floors | parse_floors(floors)
        )


def read_grid(source: GridSource) -> Grid:
    """A suite's name, a TOML file's path, or the same content as a dictionary."""
    if isinstance(source, Mapping):
        return _Reader("grid", Path()).grid(source)
    path = _locate(source)
    if path.stat().st_size > MAX_GRID_BYTES:
        raise InputError(f"{path.name} is too large for a grid: the limit is {MAX_GRID_BYTES:,} bytes")
    text = read_text(path)
    try:
        content = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path.name} cannot be read as TOML: {error}{_advice_on(text, error)}") from error
    return replace(_Reader(path.name, path.parent).grid(content), path=path)


def given_model(arguments: Mapping[str, Any]) -> Given:
    """From an audit's arguments, which are never swept."""
    if "settings" in arguments:
        raise InputError("an audit takes a model that is trained already; a grid sweeps its `settings`")
    try:
        return Given.model_validate(arguments)
    except ValidationError as error:
        raise InputError(describe(error)) from None


def cells_for(given: Given, defenses: Any, attacks: Any) -> list[Cell]:
    """The cells of an audit."""
    reader = _Reader("", Path())
    cells = reader.cells([given], {"defenses": defenses, "attacks": attacks})
    if reader.faults:
        raise InputError("\n".join(reader.faults))
    return distinct(cells)


def _advice_on(text: str, error: tomllib.TOMLDecodeError) -> str:
    """The line and its likely fault, since tomllib gives little but a position."""
    if not (place := re.search(r"at line (\d+)", str(error))):
        return ""
    line = text.split("\n")[int(place[1]) - 1][:200]
    advice = next((f"; {advice}" for pattern, advice in TOML_ADVICE.items() if re.search(pattern, line)), "")
    return f" in `{line.strip()}`{advice}"


def _locate(source: str | Path) -> Path:
    if Path(source).is_file():
        return Path(source)
    for name, path in SUITES.items():
        if bare(name) == bare(str(source)):
            return path
    raise InputError(f"{str(source)!r} is neither a grid file nor a suite; {suggest(str(source), SUITES)}")


class _Reader:
    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.folder = name, folder
        self.faults: list[str] = []
        self._given: dict[str, list[Given]] = {}

    def grid(self, content: Mapping[str, Any]) -> Grid:
        if not content:
            raise InputError(f"{self.name} is empty: a grid needs [[targets]] and [[attacks]]")
        try:
            top = known_keys(content, [*AXES, "parts", "max", "min", "protocol", "description"])
            # A part is a grid of its own, which takes from the top the axes that it does not give.
            parts = [top | known_keys(as_table(part), AXES) for part in listed(top.get("parts", {}))]
            cells = []
            for part in parts:
                cells += self.cells(self._axis("targets", part.get("targets", []), self._targets), part)
            ceilings = _limits("max", top.get("max", {}), parse_ceilings, "auc = 0.6")
            floors = _limits("min", top.get("min", {}), parse_floors, "accuracy = 0.8")
        except InputError as error:
            self.faults.append(str(error))
        if self.faults:
            raise InputError("\n".join(f"{self.name}: {fault}" for fault in dict.fromkeys(self.faults)))
        if not 0 < len(cells) <= MAX_CELLS:
            raise InputError(f"{self.name} has {len(cells):,} cells; a grid holds 1 to {MAX_CELLS:,}")
        name, cells = Path(self.name).stem, distinct(cells)
        protocol = protocol_of(name, top["protocol"], cells) if "protocol" in top else ""
        cells = [replace(cell, in_protocol=bool(protocol)) for cell in cells]
        return Grid(name, str(top.get("description", "")), cells, ceilings, floors=floors, protocol=protocol)

    def cells(self, targets: list[BaseTarget], part: Mapping[str, Any]) -> list[Cell]:
        defenses = self._axis("defenses", part.get("defenses", UNDEFENDED), partial(defenses_in, self.folder))
        attacks = self._axis("attacks", part.get("attacks", []), partial(attacks_in, self.folder))
        seeds = self._axis("seeds", part.get("seeds", 0), _seed)
        if (count := len(targets) * len(defenses) * len(attacks) * len(seeds)) > MAX_CELLS:
            raise InputError(f"{count:,} cells pass the limit of {MAX_CELLS:,}")
        return [
            Cell(target, training, outputs, attack, _own_seed(target, seed))
            for target in targets
            for training, outputs in defenses
            for attack, seed in product(_with_sensitive(target, attacks), seeds)
        ]

    def _axis(self, axis: str, entries: Any, read: Callable[[Any], list[Any]]) -> list[Any]:
        if isinstance(entries, list | tuple) and not entries:
            self.faults.append(f"{axis}: at least one is needed")
        found = []
        for number, entry in enumerate(listed(entries), 1):
            try:
                found += read(entry)
            except InputError as error:
                self.faults.append(f"{axis}, entry {number}: {error}")
        return found

    def _targets(self, entry: Any) -> list[BaseTarget]:
        table = as_table(entry, "model")
        entries = [name for name in take(dict(table), "model") if isinstance(name, str)]
        if Given in [MODELS.find(as_table(name, "model")["model"], self.folder) for name in entries]:
            if tried := take(table, "settings"):
                table["settings"] = [each for settings in tried for each in combinations_of(settings)]
            return [self._named(given) for given in components(MODELS, table, self.folder, name_key="model")]
        sources = [source for data in take(table, "data") for source in self._sources(data)]
        if not sources:
            raise InputError(f"{missing('data', table)}; {suggest('', DATA.entries)}")
        targets = components(MODELS, table | {"data": sources}, self.folder, name_key="model")
        for target in targets:
            if target.data.kind not in target.reads:
                raise InputError(f"data: {target.name} cannot read {target.data.kind} ({target.data.label})")
        return targets

    def _named(self, given: Given) -> Given:
        """Two models of one class, or in files of one name, are numbered."""
        if (settings := given.tried.value) is not None:
            sweep = self._named(given.model_copy(update={"tried": PathOrObject()})).label
            shown = ", ".join(f"{key}={value}" for key, value in settings.items())
            given = given.model_copy(update={"sweep": sweep, "title": f"{sweep}({shown})"})
        namesakes = self._given.setdefault(given.label, [])
        namesakes += [given] * (given not in namesakes)
        number = namesakes.index(given) + 1
        return given.model_copy(update={"title": given.label + f" #{number}" * (number > 1)})

    def _sources(self, entry: Any) -> list[DataSource]:
        if isinstance(entry, str) and (suffix := Path(entry).suffix.lower()):
            readers = [name for name in DATA.built_in if suffix in DATA[name].suffixes]
            entry = {"name": readers[0], "path": entry} if readers else entry
        try:
            return components(DATA, as_table(entry), self.folder)
        except InputError as error:
            raise InputError(f"data: {error}") from error


def attacks_in(folder: Path, entry: Any) -> list[Attack]:
    return components(ATTACKS, as_table(entry), folder)


def defenses_in(folder: Path, entry: Any) -> list[tuple[TrainingDefense, tuple[ServingDefense, ...]]]:
    """Each with the output defenses that follow it."""
    table = as_table(entry)
    following = [components(DEFENSES, as_table(step), folder) for step in take(table, "then")]
    for defense in (defense for step in following for defense in step):
        if not isinstance(defense, ServingDefense):
            raise InputError(f"then: {defense.name} trains the model, so it must come first")
    chains, plain = product(components(DEFENSES, table, folder), *following), DEFENSES[UNDEFENDED]()
    return [(plain, c) if isinstance(c[0], ServingDefense) else (c[0], c[1:]) for c in chains]


def _with_sensitive(target: BaseTarget, attacks: list[Attack]) -> list[Attack]:
    """Each sensitive column is inferred by the usual attacks, and by any that names no column."""
    if not (columns := getattr(target.options if isinstance(target, Given) else target, "sensitive", ())):
        return attacks
    open_ones = [a for a in attacks if isinstance(a, AttributeAttack) and a.column is None]
    usual = [kind() for kind in (Csmia, WeightedCsmia) if kind not in map(type, open_ones)]
    return [attack for attack in attacks if attack not in open_ones] + [
        attack.model_copy(update={"column": str(column)})
        for column in columns
        for attack in (*open_ones, *usual)
    ]


def _own_seed(target: BaseTarget, seed: int) -> int:
    return target.options.seed if isinstance(target, Given) and target.options.seed is not None else seed


def _seed(entry: Any) -> list[int]:
    if type(entry) is not int or entry < 0:
        raise InputError(f"a seed is a whole number from 0 up, not {entry!r}")
    return [entry]


def _limits(key: str, table: Any, parse: Callable[[Any], dict[str, float]], example: str) -> dict[str, float]:
    try:
        if not isinstance(table, Mapping):
            raise InputError(f"expected a table such as {{ {example} }}, not {table!r}")
        return parse(table)
    except InputError as error:
        raise InputError(f"{key}: {error}") from error


def distinct(cells: list[Cell]) -> list[Cell]:
    """Drop repeats, which would count twice in every interval."""
    by_label: dict[str, Cell] = {}
    for cell in cells:
        if by_label.setdefault(cell.label, cell) != cell:
            raise InputError(f"two different cells would both be shown as {cell.label}; rename one's file")
    return list(by_label.values())
