"""From what a user names as the model to something that can be asked."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from leakgrid.core.errors import InputError
from leakgrid.models.adapter import Adapter, Estimator, Network, Train, in_memory
from leakgrid.models.onnx_file import OnnxFile
from leakgrid.models.options import Options
from leakgrid.readers.candidates import Candidates, are_images
from leakgrid.readers.code import load_function, source_digests, user_code
from leakgrid.readers.examples import Examples, Reading, read_examples, select
from leakgrid.readers.names import column_key, find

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


def holds_predictions(model: Any) -> bool:
    if not isinstance(model, str | PathLike) or is_url(model):
        return isinstance(model, pd.DataFrame)
    refuse_bare_weights(path := Path(model))
    return not (is_code(path) or existing(path).suffix.lower() in (".onnx", ".ort"))


def name_of(source: Any) -> str:
    """For the boards. Nothing is run, and no secret of a URL is shown."""
    if is_url(source):
        from leakgrid.models.endpoint import public_name

        return public_name(source)
    if isinstance(source, pd.DataFrame | Path):
        return source.name if isinstance(source, Path) else "the predictions"
    return in_memory(source, None, False).name


def open_model(source: Any, options: Options, tensors: bool, device: str) -> Adapter:
    if is_url(source):
        from leakgrid.models.endpoint import Endpoint
        from leakgrid.models.remote import remote

        if options.release == "model":
            options.refuse(("release",), "a server shows nothing of what the model's file holds")
        model = remote(
            Endpoint(source, options.timeout, options.retries), options.outputs, options.output_name
        )
    else:
        options.refuse(("timeout", "retries"), "the model is not behind HTTP")
        opened = open_file(source) if isinstance(source, Path) else source
        model = in_memory(opened, options.outputs, tensors)
        model = model.on(device) if isinstance(model, Network) and device != "auto" else model
        model.output = options.output_name
    model.batch_size = options.batch_size or model.batch_size
    return model


@dataclass(frozen=True)
class _InFile:
    """A function that each process loads for itself, known by the content of its files."""

    place: Path
    digests: tuple[str, ...]

    def __call__(self, inputs: Any, labels: Any) -> Any:
        return function_at(self.place)(inputs, labels)


def training_of(model: Adapter, train: Any, options: Options) -> Train | None:
    """The user's own way to train reference models."""
    if train is None and options.references and not isinstance(model, Estimator):
        options.refuse(("references",), "reference models need --train")
    if not isinstance(train, Path):
        if not (train is None or callable(train)):
            raise InputError(f"--train must be a function or FILE.py:FUNCTION, not {type(train).__name__}")
        return train
    function_at(train)
    place = train.resolve()
    return _InFile(place, tuple(source_digests(Path(str(place).rpartition(":")[0])).values()))


def read_candidates(model: Adapter, members: Any, non_members: Any, options: Options) -> Candidates:
    size, channels = model.slot.image() if model.slot else (None, None)
    reading = Reading(options.label, options.columns, options.image_size or size, channels)
    first, second = (
        read_examples(members, "members", reading),
        read_examples(non_members, "non-members", reading),
    )
    if not first.pictures:
        options.refuse(("image_size",), "only image files are resized")
    if not are_images(first.inputs):
        options.refuse(
            ("inversion_queries",) if options.inversion_queries else (), "the inputs are not images"
        )
    takes_bytes = model.slot is not None and model.slot.dtype.kind in "iu"
    takes_floats = isinstance(model, Network) or (model.slot is not None and not takes_bytes)
    pixels = options.pixels or (("0..255" if takes_bytes else "0..1") if first.pictures else None)
    if (
        takes_floats
        and not pixels
        and are_images(first.inputs)
        and np.asarray(first.inputs).dtype == np.uint8
    ):
        raise InputError(
            f"{first.name} holds bytes, and the model takes floats: "
            "give its range with --pixels 0..1, -1..1, 0..255 or imagenet"
        )
    return Candidates.of(_as_read(first, model), _as_read(second, model), pixels)


def _as_read(examples: Examples, model: Adapter) -> Examples:
    """Without the columns that the model ignores: an identifier would tell the two sides apart."""
    if not (model.columns and isinstance(examples.inputs, pd.DataFrame)):
        return examples
    select(examples.inputs, model.columns, examples.name)  # Names any that is missing.
    places = np.sort(find(model.columns, list(examples.inputs), column_key))
    return replace(examples, inputs=examples.inputs.iloc[:, places])
