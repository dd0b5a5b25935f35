"""Write a user's training texts again, with canaries among them."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from leakgrid.language.canaries import Planted
from leakgrid.readers.texts import read_texts
from leakgrid.utils.errors import InputError
from leakgrid.utils.files import write_atomically
from leakgrid.utils.seeds import derive

TRAIN, CANARIES = "train.jsonl", "canaries.json"
FEWEST_TOSSES, MOST_TOSSES = 200, 1000


def plant(
    source: Path,
    out: Path,
    column: str | None,
    template: str,
    insertions: list[int],
    tosses: int | None,
    seed: int,
) -> tuple[int, int]:
    """Gives how many rows are the user's, and how many were added."""
    texts, random = read_texts(source, column, ""), np.random.default_rng(derive(seed, "plant"))
    if out.exists() and not out.is_dir():
        raise InputError(f"--out {out} is a file; give a folder")
    if (out / TRAIN).exists() and (out / TRAIN).samefile(source):
        raise InputError(f"{source} would be overwritten; give another --out")
    if tosses is None:
        tosses = min(max(len(texts.texts), FEWEST_TOSSES), MOST_TOSSES)
    planted = Planted.draw(texts.form, template, insertions, tosses, random)
    if any(planted.label in text.words for text in texts.texts):
        raise InputError(f"{source} has canaries already; plant in the texts as they were")
    own, added = list(texts.rows.values()), [texts.row_of(text) for text in planted.inserted()]
    # The user's rows keep their order, and the canaries fall among them.
    places = np.append(np.arange(len(own)), random.uniform(-1, len(own), len(added)))
    rows = own + added
    lines = (json.dumps(rows[place], default=_plain) + "\n" for place in places.argsort(kind="stable"))
    files = {out / CANARIES: planted.model_dump_json(indent=1, by_alias=True), out / TRAIN: "".join(lines)}
    for path, content in files.items():
        # A model may have been trained on it, and could then never be audited.
        if path.exists() and path.read_bytes() != content.encode():
            raise InputError(f"{path} exists, and differs; give another --out, or delete it")
    for path, content in files.items():
        write_atomically(path, content)
    return len(own), len(added)


def _plain(cell: Any) -> Any:
    return cell.tolist() if isinstance(cell, np.ndarray | np.generic) else str(cell)
