"""Open what a user gives as the model, and choose its adapter."""

import re
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
from torch import nn

from leakgrid.language.checkpoint import Checkpoint
from leakgrid.models.adapters.adapter import Adapter
from leakgrid.models.adapters.estimator import Estimator, is_regressor
from leakgrid.models.adapters.function import Function
from leakgrid.models.adapters.network import Network
from leakgrid.models.adapters.onnx_file import OnnxFile
from leakgrid.models.adapters.transformer import from_checkpoint, from_pipeline, is_pipeline
from leakgrid.models.options import LanguageOptions, Options, ServerOptions
from leakgrid.models.outputs.answers import Kind
from leakgrid.readers.code import load_function, user_code
from leakgrid.utils.devices import local_device
from leakgrid.utils.errors import InputError

PICKLES = (".pkl", ".pickle", ".joblib", ".pt", ".pth", ".ckpt", ".bin", ".sav")
WEIGHTS = (".safetensors", ".h5", ".keras")
SHARED = ("base", "text", "window")
"""Options of language models that a Hugging Face classifier takes too."""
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
        if path.is_dir():
            raise InputError(f"{path} is a folder, not a file")
        if re.search(r":[\d/]|[@?]", str(path)):
            advice = "a server's URL begins with http:// or https://"
            raise InputError(f"{_public(path)} does not exist; {advice}")
        raise InputError(f"{path} does not exist")
    return path


def _public(path: Path) -> Path:
    """What is no file may be a URL with no scheme, and hold a password or a key."""
    return path if path.exists() else Path(re.sub(r"^[^?]*@|\?.*", "", str(path), flags=re.S))


def refuse_bare_weights(path: Path) -> None:
    path = _public(path)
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
        from leakgrid.models.adapters.http import public_name

        return public_name(source)
    if isinstance(source, str | Checkpoint):
        return source if isinstance(source, str) else Path(source.place).name
    if isinstance(source, pd.DataFrame | Path):
        return _public(source).name if isinstance(source, Path) else "the predictions"
    if hasattr(source, "get_params") or (hasattr(source, "predict") and not callable(source)):
        return type(source).__name__
    return in_memory(source, None, False).name


def open_model(source: Any, options: Options, tensors: bool, device: str) -> Adapter:
    """The adapter for a URL, a file or an object. Options that it cannot use are refused."""
    for_language = [name for name in (*LanguageOptions.model_fields, "served_model") if name not in SHARED]
    options.refuse(for_language, "the model is no language model's folder, name or URL")
    model: Adapter
    if is_url(source):
        from leakgrid.models.adapters.server import remote

        if options.release == "model":
            options.refuse(("release",), "a server shows nothing of what the model's file holds")
        model = remote(source, options, options.outputs, options.output_name)
    else:
        options.refuse(ServerOptions.model_fields, "the model is not behind HTTP")
        loaded = open_file(source) if isinstance(source, Path) else source
        if isinstance(loaded, Checkpoint):
            model = from_checkpoint(loaded, options.base, window=options.window)
            model.model.to(local_device(device))
        elif is_pipeline(loaded):
            options.refuse(("base",), "a pipeline is whole already")
            model = from_pipeline(loaded, window=options.window)
        else:
            model = in_memory(loaded, options.outputs, tensors)
        model = model.on(device) if isinstance(model, Network) and device != "auto" else model
        if isinstance(model, Estimator):
            options.refuse(("output_name",), "an estimator has one output; --outputs chooses its kind")
        model.output = options.output_name
    model.batch_size = options.batch_size or model.batch_size
    return model


def in_memory(model: Any, kind: Kind | None, takes_tensors: bool) -> Adapter:
    if isinstance(model, Adapter):
        return model
    if is_pipeline(model):
        return from_pipeline(model)
    if isinstance(model, nn.Module):
        return Network(model)
    owner, method = getattr(model, "__self__", None), getattr(model, "__name__", "")
    if method in Estimator.METHODS and hasattr(owner, "classes_"):
        return Estimator(owner, kind or Estimator.METHODS[method])
    if method == "predict" and is_regressor(owner):
        return Estimator(owner, kind)
    predicts = hasattr(model, "classes_") or (kind == "values" and hasattr(model, "predict"))
    if hasattr(model, "get_params") or (predicts and not callable(model)):
        return Estimator(model, kind)
    if callable(model):
        return Function(model, takes_tensors)
    advice = "; give a function that calls its `predict`" if hasattr(model, "predict") else ""
    raise InputError(
        "a model is a file, a URL, a torch module, a scikit-learn estimator or a callable, "
        f"not {type(model).__name__}{advice}"
    )
