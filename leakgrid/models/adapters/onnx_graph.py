"""An ONNX graph: run on the CPU by ONNX Runtime, and read for its constants and what its nodes pass on."""

import os
from collections.abc import Iterator
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from leakgrid.models.adapters.signature import InputSpec, fill
from leakgrid.models.inspection.contents import attributes
from leakgrid.readers.encoding import numbers_of
from leakgrid.readers.examples import Inputs, take

EXPORTED = "leakgrid"
"""The name of a graph that `leakgrid export` wrote. Such a graph takes times as seconds since 1970."""
TYPES = {"float": "float32", "double": "float64", "string": "object"}


class Session:
    def __init__(self, source: str | Path | bytes, optimized_model_filepath: str = "") -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # Errors reach the user once, as exceptions.
        options.optimized_model_filepath = optimized_model_filepath
        self._session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
        self.specs = [_input_spec(declared) for declared in self._session.get_inputs()]
        rows = self._session.get_inputs()[0].shape[:1]
        self._fixed_rows = rows[0] if rows and isinstance(rows[0], int) and rows[0] > 0 else None

    def feed(self, inputs: dict[str, np.ndarray]) -> list[Any]:
        return self._session.run(None, inputs)

    def run(self, inputs: Inputs) -> Iterator[tuple[int, dict[str, Any]]]:
        """Each batch's number of rows, and its outputs by name."""
        if isinstance(inputs, pd.DataFrame) and self._session.get_modelmeta().graph_name == EXPORTED:
            times = inputs.select_dtypes(["datetime", "datetimetz"])
            inputs = inputs.assign(**{str(name): numbers_of(cells) for name, cells in times.items()})
        feed, rows = fill(self.specs, inputs), inputs.shape[0]
        names, step = [output.name for output in self._session.get_outputs()], self._fixed_rows or rows
        # A graph exported for a fixed number of rows gets the last row again, to fill its last batch.
        for batch in np.arange(-(-rows // step) * step).clip(max=rows - 1).reshape(-1, step):
            outputs = self.feed({name: values[batch] for name, values in feed.items()})
            yield step, dict(zip(names, outputs, strict=True))


def _input_spec(declared: Any) -> InputSpec:
    kind = declared.type.removeprefix("tensor(").removesuffix(")")
    shape = tuple(side if isinstance(side, int) else -1 for side in declared.shape[1:])
    return InputSpec(declared.name, np.dtype(TYPES.get(kind, kind)), shape if declared.shape else (-1,))


def graph_of(part: Any) -> Any:
    """The file or the bytes of its graph, if it is a session of ONNX Runtime."""
    return attributes(part).get("_model_path") or attributes(part).get("_model_bytes")


def words_in_graph(path: Path) -> list[str]:
    """The categories of all its encoders."""
    nodes, _ = nodes_and_constants(read_onnx(path))
    settings = (setting for node in nodes for setting in node.attribute)
    listed = (setting.strings for setting in settings if setting.name in ("cats_strings", "keys_strings"))
    return [word.decode() for words in listed for word in words]


def values_in_graph(source: str | Path | bytes) -> Iterator[Any]:
    """Its tables and the settings of its nodes, but for the thresholds and leaves of trees."""
    from onnx import numpy_helper

    for graph in _graphs(read_onnx(source).graph):
        yield from map(numpy_helper.to_array, graph.initializer)
        for node in graph.node:
            for setting in () if node.op_type.startswith("TreeEnsemble") else node.attribute:
                yield from map(list, (setting.strings, setting.ints, setting.floats))
                yield from [numpy_helper.to_array(setting.t)] if setting.HasField("t") else ()


def read_onnx(source: str | Path | bytes) -> Any:
    import onnx

    if isinstance(source, bytes):
        return onnx.load_from_string(source)
    if Path(source).suffix.lower() != ".ort":
        return onnx.load(source, "protobuf")
    with TemporaryDirectory() as folder:
        Session(source, optimized_model_filepath=f"{folder}/model.onnx")
        return onnx.load(f"{folder}/model.onnx")


def _graphs(graph: Any) -> Iterator[Any]:
    yield graph
    for setting in (setting for node in graph.node for setting in node.attribute if setting.HasField("g")):
        yield from _graphs(setting.g)


def nodes_and_constants(model: Any) -> tuple[list[Any], dict[str, Any]]:
    """Those of the graph and of all its subgraphs. The constants are ONNX tensors, by name."""
    graphs = list(_graphs(model.graph))
    nodes = [node for graph in graphs for node in graph.node]
    constants = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
    settings = ((node, setting) for node in nodes if node.op_type == "Constant" for setting in node.attribute)
    constants |= {node.output[0]: setting.t for node, setting in settings if setting.HasField("t")}
    return nodes, constants


def activations(model: Any, rows: Inputs, wanted: set[int]) -> list[np.ndarray]:
    """The rows as each node passes them on, where they are as wide as some table."""
    from onnx import ValueInfoProto

    def with_outputs(names: list[str]) -> Session:
        del model.graph.output[:]
        model.graph.output.extend(ValueInfoProto(name=name) for name in names)
        return Session(model.SerializeToString())

    inputs = {value.name for value in model.graph.input} - {table.name for table in model.graph.initializer}
    reached = set(inputs)  # What follows from a table alone would equal that table.
    for node in model.graph.node:
        reached.update(node.output if reached.intersection(node.input) else ())
    everything = with_outputs(sorted(reached - inputs - {""}))
    size, trial = next(everything.run(take(rows, slice(2))))
    names = [
        name
        for name, values in trial.items()
        if isinstance(values, np.ndarray) and values.shape[:1] == (size,) and prod(values.shape[1:]) in wanted
    ]
    batches = [outputs for _, outputs in with_outputs(names).run(rows)] if names else []
    return [np.concatenate([outputs[name] for outputs in batches]) for name in names]
