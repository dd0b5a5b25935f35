"""Tell a language model from the other things that a user may name as the model."""

import re
from os import PathLike
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from leakgrid.models.adapters.http import public_name
from leakgrid.models.loading import is_url
from leakgrid.utils.errors import InputError

HUB_NAME = r"(\w[\w.-]*/)?\w[\w.-]*"
FILE_ENDING = r"\.[a-z]{2,11}\d?$"


def folder_or_name(place: str | PathLike, folder: Path) -> Path | str:
    """What is not there, and is spelt like a name on the Hub, is taken for one."""
    path = folder / Path(place).expanduser()
    named = isinstance(place, str) and re.fullmatch(HUB_NAME, place) and not re.search(FILE_ENDING, place)
    return str(place) if named and not path.exists() else path


def are_texts(rows: Any) -> bool:
    if isinstance(rows, str | PathLike):
        return Path(rows).suffix.lower() in (".jsonl", ".ndjson", ".json", ".txt")
    return isinstance(rows, list | tuple) and bool(rows) and isinstance(rows[0], str | dict)


def is_language(source: Any, folder: Path, hinted: bool) -> bool:
    """`hinted`: the other arguments suit only a language model."""
    if is_url(source):
        path = urlsplit(public_name(source)).path
        return path.endswith("/completions") or (hinted and not re.search(r"/v2/models/|:predict$", path))
    if not isinstance(source, str | PathLike):
        if hinted and hasattr(source, "save_pretrained") and hasattr(source, "generate"):
            raise InputError("a language model is read from its folder; call save_pretrained, and give that")
        return False
    if isinstance(place := folder_or_name(source, folder), str):
        return hinted or ("/" in place and not (folder / place).parent.exists())
    if place.is_dir():
        return hinted or any(place.glob("*config.json"))
    return hinted and not place.exists() and not place.suffix
