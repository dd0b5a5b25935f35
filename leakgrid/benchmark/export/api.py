"""Write the model that was measured, once the written model is shown to give its answers."""

import json
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from torch import Tensor

from leakgrid.benchmark.export import card
from leakgrid.benchmark.export.choosing import chosen
from leakgrid.benchmark.export.onnx_file import answers_of, class_labels, to_onnx
from leakgrid.benchmark.export.stored import TOLERANCE, StoredModel
from leakgrid.benchmark.publishing import read_results
from leakgrid.core.model import in_batches
from leakgrid.core.record import Record, Training
from leakgrid.core.target import Target
from leakgrid.models.inspection.stored_rows import stored_rows
from leakgrid.reports.blocks import Section
from leakgrid.reports.folder import EXPORTED_ROWS, STORE, write_result
from leakgrid.reports.results import sheet_csv
from leakgrid.utils.errors import InputError
from leakgrid.utils.files import write_atomically

WEIGHTS, CONFIG, CARD = "model.safetensors", "config.json", "README.md"
OTHER_FORMATS = {".pt", ".pth", ".pkl", ".bin", ".safetensors", ".ort", ".joblib", ".h5", ".json", ".zip"}
FROZEN_TOLERANCE = 0.1
"""A frozen backbone ran in bfloat16 if the hardware had it, and a file holds float32."""


def export(
    folder: str | Path,
    *,
    defense: str,
    to: str | Path,
    target: str | None = None,
    seed: int | None = None,
    data_dir: str | Path | None = None,
) -> list[Section]:
    """Write a model that a run trained and measured, as one ONNX file or as safetensors with a model card.

    Args:
        folder: The run's results folder. The data, and any Python files of the grid, must be where they were.
        defense: As the scorecard names it, or with only the settings that tell it apart.
        to: A file that ends in .onnx, or else a folder.
        target, seed: Where several models match.
        data_dir: Holds one folder per data set.

    Returns:
        What the model card says, in sections.

    Raises:
        InputError: If no one model matches, if it may not be released, or if no file can hold it.
    """
    folder, to = Path(folder), Path(to)
    is_onnx = to.suffix.lower() == ".onnx"
    _refuse_to_overwrite(to, is_onnx)
    if to.resolve().is_relative_to((folder / STORE).resolve()):
        raise InputError(f"{to} lies in the store, which holds private work; give another place")
    records = chosen(read_results(folder).records, defense, target, seed)
    stored = StoredModel.of(folder, records[0], data_dir)
    members = _members(stored, records[0])
    inputs, network = stored.data.private[members].inputs.numpy(), stored.model.network
    if held := stored_rows(network, inputs, lambda rows: network(torch.from_numpy(rows))):
        raise InputError(f"this model must not be released, since it holds training rows: {held}")
    for path, content in (_onnx(stored, to) if is_onnx else _folder(stored, records, to)).items():
        write_atomically(path, content)
    places = [stored.data.place_of(row) for row in range(len(members))]
    model = records[0].model_dump(include={"target", "defense", "seed"})
    write_result(
        folder, EXPORTED_ROWS, sheet_csv(pd.DataFrame({"row": places, "member": members.int()} | model))
    )
    return card.sections(records, stored)


def _refuse_to_overwrite(to: Path, is_onnx: bool) -> None:
    if (is_onnx and to.is_dir()) or any(path.is_file() for path in to.parents):
        raise InputError(f"no file can be written at {to}")
    if not is_onnx and (to.is_file() or to.suffix.lower() in OTHER_FORMATS):
        raise InputError(f"{to} is neither a folder nor a file that ends in .onnx")
    is_ours = (to / CONFIG).is_file() and b'"exported_by": "leakgrid"' in (to / CONFIG).read_bytes()
    if not is_ours and (taken := [name for name in (WEIGHTS, CONFIG, CARD) if (to / name).exists()]):
        raise InputError(f"{to / taken[0]} would be overwritten; give another folder")


def _members(stored: StoredModel, record: Record) -> Tensor:
    half = stored.data.split(stored.cell.seed_for("plan")).members
    return half if cast(Training, record.training).share == "half" else torch.ones_like(half)


def _onnx(stored: StoredModel, to: Path) -> dict[Path, bytes | str]:
    content = to_onnx(stored)
    labels, scores = answers_of(content, stored)
    _check(stored, scores)
    assert (labels == class_labels(stored)[scores.argmax(1).numpy()]).all()
    return {to: content}


def _folder(stored: StoredModel, records: list[Record], to: Path) -> dict[Path, bytes | str]:
    if outputs := (*stored.cell.training.outputs, *stored.cell.outputs):
        raise InputError(
            f"safetensors hold weights alone, and not {outputs[0].name}; export to an .onnx file"
        )
    network = cast(Target, stored.cell.target).users_part(stored.network)
    weights = safetensors.torch.save({k: v.contiguous().clone() for k, v in network.state_dict().items()})
    files = {key: value.name for key, value in stored.cell.target if isinstance(value, Path)}
    settings = records[0].settings["target"] | files | {"name": stored.cell.target.name.rpartition("/")[2]}
    settings |= {key: value for key, value in records[0].metrics.items() if key == "layers_swapped"}
    config = {
        "exported_by": "leakgrid",
        "network": settings,
        "shape": stored.data.shape,
        "classes": stored.data.classes,
    }
    config["columns"] = [column.described() for column in stored.columns]

    network.load_state_dict(safetensors.torch.load(weights))
    rows = stored.rows
    if isinstance(rows, dict):
        rows = np.stack([column.places(rows[column.name]) for column in stored.columns], 1)
    whole = torch.nn.Sequential(stored.encoder(), stored.network).eval()
    _check(stored, in_batches(whole, torch.from_numpy(rows)).float().softmax(1))
    written = {WEIGHTS: weights, CONFIG: json.dumps(config, indent=2), CARD: card.model_card(records, stored)}
    return {to / name: cast(bytes | str, content) for name, content in written.items()}


def _check(stored: StoredModel, scores: Tensor) -> None:
    if differing := stored.differing(scores, FROZEN_TOLERANCE if stored.frozen else TOLERANCE):
        words = any(column.categories for column in stored.columns)
        raise InputError(
            f"nothing was written, since the export answers {differing:,} of {len(scores):,} evaluation rows "
            "otherwise than the stored model"
            + "; does the table spell a category in several ways, or as an empty text?"
            * words
        )
