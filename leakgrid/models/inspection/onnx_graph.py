"""What an ONNX graph keeps of its training: rows, and the spellings of categories."""

from collections.abc import Iterator
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from leakgrid.models.adapters.onnx_session import Session
from leakgrid.models.inspection.stored_rows import FEWEST, equal_rows, sample_members, widths
from leakgrid.readers.examples import Inputs, take


def words_in_graph(path: Path) -> list[str]:
    """The categories of all its encoders."""
    settings = (
        setting for graph in _graphs(_read(path).graph) for node in graph.node for setting in node.attribute
    )
    listed = (setting.strings for setting in settings if setting.name in ("cats_strings", "keys_strings"))
    return [word.decode() for words in listed for word in words]


def values_in_graph(source: str | Path | bytes) -> Iterator[Any]:
    """Its tables and the settings of its nodes, but for the thresholds and leaves of trees."""
    from onnx import numpy_helper

    for graph in _graphs(_read(source).graph):
        yield from map(numpy_helper.to_array, graph.initializer)
        for node in graph.node:
            for setting in () if node.op_type.startswith("TreeEnsemble") else node.attribute:
                yield from map(list, (setting.strings, setting.ints, setting.floats))
                yield from [numpy_helper.to_array(setting.t)] if setting.HasField("t") else ()


def _read(source: str | Path | bytes) -> Any:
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


def rows_in_graph(source: str | Path | bytes, members: Inputs) -> str | None:
    from onnx import numpy_helper

    model = _read(source)
    graphs = list(_graphs(model.graph))
    nodes = [node for graph in graphs for node in graph.node]
    constants = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
    for node in nodes:
        for setting in node.attribute:
            if setting.name == "support_vectors" and setting.floats:
                return f"its {node.op_type} node keeps support vectors"
            if node.op_type == "Constant" and setting.HasField("t"):
                constants[node.output[0]] = setting.t
    tables = {
        name: numpy_helper.to_array(tensor)
        for name, tensor in constants.items()
        if len(tensor.dims) > 1 and max(tensor.dims) >= FEWEST
    }
    if how := equal_rows(tables.values(), [members]):
        return how
    # An embedding answers with its own rows, and a convolution's filters are no rows.
    readers = [node for node in nodes if node.op_type not in ("Gather", "Conv", "FusedConv")]
    read = {name for node in readers for name in node.input}
    operands = [table for name, table in tables.items() if name in read]
    return (
        equal_rows(operands, _activations(model, sample_members(members, set()), widths(operands)))
        if operands
        else None
    )


def _activations(model: Any, rows: Inputs, wanted: set[int]) -> list[np.ndarray]:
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
