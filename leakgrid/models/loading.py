"""From what a user names as the model to something that can be asked."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from leakgrid.core.errors import InputError
from leakgrid.models.onnx_file import OnnxFile
from leakgrid.readers.code import load_function, user_code

PICKLES = (".pkl", ".pickle", ".joblib", ".pt", ".pth", ".ckpt", ".bin", ".sav")
WEIGHTS = (".safetensors", ".h5", ".keras")
FORMS = (
    "export it to ONNX, load it in Python and call leakgrid.audit(), "
    "or give FILE.py:FUNCTION for a function that loads it"
)


def is_url(model: Any) -> bool:
    return isinstance(model, str) and re.match(r"\s*https?://", model, re.I) is not None


def is_code(name: str | Path) -> bool:
    return re.fullmatch(r".*\.py(:\w+)?", str(name)) is not None


def function_at(place: str | Path) -> Callable[..., Any]:
    """From FILE.py:FUNCTION."""
    file, _, name = str(place).rpartition(":")
    if not (file and is_code(place)):
        raise InputError(f"name a function as FILE.py:FUNCTION, not as {str(place)!r}")
    return load_function(existing(Path(file)).resolve(), name)


def existing(path: Path) -> Path:
    if not (path := path.expanduser()).is_file():
        advice = "; a server's URL begins with http:// or https://" if re.search(r":[\d/]", str(path)) else ""
        raise InputError(
            f"{path} is a folder, not a file" if path.is_dir() else f"{path} does not exist{advice}"
        )
    return path


def refuse_bare_weights(path: Path) -> None:
    if path.suffix.lower() in PICKLES:
        raise InputError(f"{path.name} is a pickle, which can run code, so it is never opened; {FORMS}")
    if path.suffix.lower() in WEIGHTS:
        raise InputError(f"{path.name} cannot be run without its code; {FORMS}")


def open_file(path: Path) -> Any:
    """An ONNX model, or whatever the named function returns."""
    if is_code(path):
        function = function_at(path)
        with user_code(f"calling {path.name}"):
            return function()
    return OnnxFile(existing(path))
