"""Read an ONNX graph: its constants, the spellings of its categories, and what its nodes pass on."""

from collections.abc import Iterator
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from leakgrid.models.adapters.onnx_session import Session
from leakgrid.models.inspection.contents import attributes
from leakgrid.readers.examples import Inputs, take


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
