"""From the arguments of an audit to its model and its rows."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from leakgrid.benchmark.auditing.options import Options
from leakgrid.core.errors import InputError
from leakgrid.models.endpoint import Endpoint
from leakgrid.models.loading import (
    existing,
    function_at,
    is_code,
    is_url,
    open_file,
    refuse_bare_weights,
)
from leakgrid.models.models import Estimator, Model, Network, Train, in_memory
from leakgrid.models.remote import remote
from leakgrid.readers.candidates import Candidates, are_images
from leakgrid.readers.examples import Examples, Reading, read_examples, select
from leakgrid.readers.names import column_key, find


def holds_predictions(model: Any) -> bool:
    if not isinstance(model, str | PathLike) or is_url(model):
        return isinstance(model, pd.DataFrame)
    refuse_bare_weights(path := Path(model))
    return not (is_code(path) or existing(path).suffix.lower() in (".onnx", ".ort"))


def open_model(source: Any, options: Options, tensors: bool) -> Model:
    if is_url(source):
        model = remote(
            Endpoint(source, options.timeout, options.retries), options.outputs, options.output_name
        )
    else:
        options.refuse(("timeout", "retries"), "the model is not behind HTTP")
        opened = open_file(Path(source)) if isinstance(source, str | PathLike) else source
        model = in_memory(opened, options.outputs, tensors)
        model.output = options.output_name
    model.batch_size = options.batch_size or model.batch_size
    return model


def training_of(model: Model, options: Options) -> Train | None:
    """The user's own way to train reference models."""
    if options.train is None and options.references and not isinstance(model, Estimator):
        options.refuse(("references",), "reference models need --train")
    return function_at(options.train) if isinstance(options.train, str | Path) else options.train


def read_candidates(model: Model, members: Any, non_members: Any, options: Options) -> Candidates:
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


def _as_read(examples: Examples, model: Model) -> Examples:
    """Without the columns that the model ignores: an identifier would tell the two sides apart."""
    if not (model.columns and isinstance(examples.inputs, pd.DataFrame)):
        return examples
    select(examples.inputs, model.columns, examples.name)  # Names any that is missing.
    places = np.sort(find(model.columns, list(examples.inputs), column_key))
    return replace(examples, inputs=examples.inputs.iloc[:, places])
