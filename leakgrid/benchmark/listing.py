"""What `leakgrid list` shows."""

import inspect
import tomllib
from typing import Any

from leakgrid.benchmark.catalog import ATTACKS, DATA, DEFENSES, MODELS, Catalog
from leakgrid.benchmark.grid import SUITES
from leakgrid.reports.blocks import Row, Table
from leakgrid.targets.given.target import PathOrObject


def listing() -> list[Table]:
    titles = {"Models": MODELS, "Data sets": DATA, "Defenses": DEFENSES, "Attacks": ATTACKS}
    tables = [_table(title, catalog) for title, catalog in titles.items()]
    suites = {name: tomllib.loads(path.read_text("utf-8"))["description"] for name, path in SUITES.items()}
    return [*tables, Table("Suites", "", ["Name", "What it runs"], list(map(Row, suites.items())))]


def _table(title: str, catalog: Catalog) -> Table:
    rows = []
    for name in catalog.entries:
        component = catalog[name]
        rows.append(Row([name, "", (inspect.getdoc(component) or "").partition("\n")[0]]))
        for key, field in component.grid_keys().items():
            setting = key if field.is_required() else f"{key} = {_default(field.default)}"
            rows.append(Row(["", setting, field.description or ""], "control"))
    return Table(title, "", ["Name", "Setting", "Meaning"], rows)


def _default(value: Any) -> str:
    if value is None or isinstance(value, PathOrObject):
        return "unset"
    return repr(list(value) if isinstance(value, tuple) else value)
