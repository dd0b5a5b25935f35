"""A model as one ONNX file, with the inputs and outputs that scikit-learn's exporter would give it.

Torch exports the encoder, the network and the output defenses. It knows no text, so the nodes that look up
the categories and name the class are put round its graph.
"""

import logging
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from leakgrid.benchmark.export.encoder import Column
from leakgrid.benchmark.export.stored import StoredModel
from leakgrid.models.adapters.onnx_graph import EXPORTED, Session
from leakgrid.readers.names import are_whole
from leakgrid.utils.errors import InputError

NEEDS_EXTRA = "writing ONNX needs an extra: pip install '.[onnx]' in leakgrid's clone"
OPSET, ML_DOMAIN, ML_OPSET = 18, "ai.onnx.ml", 2
OWN = "leakgrid/"
"""Before every inner name, so that none is also a column's."""
ROWS, VALUES_AT_ONCE = "N", 2**18


class Whole(nn.Module):
    """From raw rows to the place of the winning class, and the probabilities."""

    def __init__(self, stored: StoredModel) -> None:
        super().__init__()
        self.encoder, self.network, self._defended = stored.encoder(), stored.network, stored.model.defended

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        inputs = self.encoder(rows)
        scores = self._defended(self.network(inputs).float().softmax(-1), inputs).float()
        # The label follows from the defended scores, or it would tell what they hide.
        return scores.argmax(1), scores


def to_onnx(stored: StoredModel) -> bytes:
    try:
        import onnxruntime  # noqa: F401  It checks the file.
        import onnxscript  # noqa: F401  Torch's exporter needs it.
        from onnx import compose, helper, numpy_helper
    except ImportError:
        raise InputError(NEEDS_EXTRA) from None
    rows, names = stored.rows, ["label", "probabilities"]
    if isinstance(rows, dict):
        example = torch.zeros(2, len(rows), dtype=torch.float64)
        names = ["output_label", "output_probability"] if rows.keys() & names else names
    else:
        example = torch.from_numpy(np.zeros_like(rows, shape=(2, *rows.shape[1:])))
    model = compose.add_prefix(_exported(Whole(stored).eval(), example), OWN)
    graph = model.graph
    (whole,), (winner, scores) = ([value.name for value in side] for side in (graph.input, graph.output))

    if isinstance(rows, dict):
        inputs = [_declared(column.name, column.dtype, [1]) for column in stored.columns]
        first = [node for place, column in enumerate(stored.columns) for node in _as_number(column, place)]
        first.append(
            helper.make_node("Concat", [f"{OWN}column {n}" for n in range(len(rows))], [whole], axis=1)
        )
    else:
        inputs, first = (
            [_declared("X", rows.dtype, rows.shape[1:])],
            [helper.make_node("Identity", ["X"], [whole])],
        )
    classes = class_labels(stored)
    graph.initializer.append(numpy_helper.from_array(classes, f"{OWN}classes"))
    last = [
        helper.make_node("Gather", [f"{OWN}classes", winner], names[:1]),
        helper.make_node("Identity", [scores], names[1:]),
    ]
    for node in graph.node:
        node.ClearField("metadata_props")  # They hold paths and lines of the user's code.
    outputs = [
        _declared(names[0], classes.dtype, []),
        _declared(names[1], np.dtype(np.float32), [len(classes)]),
    ]
    graph.CopyFrom(
        helper.make_graph([*first, *graph.node, *last], EXPORTED, inputs, outputs, graph.initializer)
    )
    model.opset_import.append(helper.make_opsetid(ML_DOMAIN, ML_OPSET))
    return model.SerializeToString()


def class_labels(stored: StoredModel) -> np.ndarray:
    """Whole numbers stay numbers."""
    classes = stored.data.classes
    numbered = are_whole(classes) and all(str(int(name)) == name for name in classes)
    return np.array([*map(int, classes)], np.int64) if numbered else np.array(classes, object)


def answers_of(content: bytes, stored: StoredModel) -> tuple[np.ndarray, Tensor]:
    """The labels and the probabilities that ONNX Runtime gives for the evaluation rows."""
    session, rows = Session(content), stored.rows
    feed = {name: cells[:, None] for name, cells in rows.items()} if isinstance(rows, dict) else {"X": rows}
    count, step = (
        len(stored.data.evaluation),
        max(1, VALUES_AT_ONCE // sum(each[0].size for each in feed.values())),
    )
    batches = [
        session.feed({name: each[at : at + step] for name, each in feed.items()})
        for at in range(0, count, step)
    ]
    labels, scores = map(np.concatenate, zip(*batches, strict=True))
    return labels, torch.from_numpy(scores)


def _exported(whole: Whole, example: Tensor) -> Any:
    logger = logging.getLogger("torch.onnx")
    level, shapes = logger.level, ({0: torch.export.Dim.DYNAMIC},)
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            made = torch.onnx.export(
                whole, (example,), dynamic_shapes=shapes, opset_version=OPSET, verbose=False
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:300]
        raise InputError(
            f"torch cannot export this network or its output defense to ONNX: {cause}"
        ) from error
    finally:
        logger.setLevel(level)
    assert made is not None
    return made.model_proto


def _declared(name: str, dtype: np.dtype, row: Any) -> Any:
    from onnx import helper

    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), [ROWS, *row])


def _as_number(column: Column, place: int) -> list[Any]:
    from onnx import TensorProto, helper

    nodes, name = [], column.name
    if column.categories is not None:
        known, name = column.spellings() or {"": -1}, f"{OWN}category {place}"
        table: Any = {"keys_strings": list(known), "values_int64s": list(known.values()), "default_int64": -1}
        nodes.append(helper.make_node("LabelEncoder", [column.name], [name], domain=ML_DOMAIN, **table))
    return [*nodes, helper.make_node("Cast", [name], [f"{OWN}column {place}"], to=TensorProto.DOUBLE)]
