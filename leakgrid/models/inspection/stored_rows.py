"""Training rows that a model holds. Whoever gets such a model needs no attack to read them."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from leakgrid.models.adapters.onnx_graph import activations, graph_of, nodes_and_constants, read_onnx
from leakgrid.models.inspection.contents import attributes, objects_in
from leakgrid.readers.arrays import is_sparse
from leakgrid.readers.code import user_code
from leakgrid.readers.examples import Inputs, as_array, take

KEPT = {
    "_fit_X": "neighbours",
    "support_vectors_": "support vectors",
    "X_train_": "training rows",
    "X_fit_": "training rows",
    "label_distributions_": "training rows",
    "component_indices_": "training rows as a kernel's basis",
    "core_sample_indices_": "training rows as core samples",
    "cluster_centers_indices_": "training rows as exemplars",
    "medoid_indices_": "training rows as medoids",
}
"""Attributes of scikit-learn's estimators that have an entry for each row kept, however it was prepared."""
FEWEST = 5
"""Fewer equal rows may be chance, or the mean of a class of one."""
SAMPLED = 256
"""Members that are followed through a network or a graph."""
LOOK_UPS = ("embedding", "embedding_bag", "index_select", "__getitem__")
"""They answer with a table's own rows."""


def stored_rows(model: Any, members: Inputs, ask: Callable[[Inputs], Any] | None = None) -> str | None:
    """How the model holds members, if it does. `ask` runs a torch module, whose layers prepare its rows."""
    parts = list(objects_in(model))
    for part in parts:
        for attribute, what in KEPT.items():
            if count := next(iter(getattr(attributes(part).get(attribute), "shape", ())), 0):
                return f"{type(part).__name__} keeps {count:,} {what}"
        if graph := graph_of(part):
            with suppress(Exception):  # The code around it may prepare the rows that it takes.
                if how := rows_in_graph(graph, members):
                    return how
    tables = [table for part in parts if (table := _table(part, members)) is not None]
    if not tables:
        return None
    views = [members, *transformed(parts, members)]
    if how := _equal_rows(tables, views):
        return how
    buffers = [table for table in tables if isinstance(table, torch.Tensor) and not table.requires_grad]
    return _in_buffers(buffers, members, ask) if ask and buffers else None


def rows_in_graph(source: str | Path | bytes, members: Inputs) -> str | None:
    """As `stored_rows`, for an ONNX graph."""
    from onnx import numpy_helper

    nodes, constants = nodes_and_constants(model := read_onnx(source))
    for node in nodes:
        if any(setting.name == "support_vectors" and setting.floats for setting in node.attribute):
            return f"its {node.op_type} node keeps support vectors"
    large = {name: t for name, t in constants.items() if len(t.dims) > 1 and max(t.dims) >= FEWEST}
    tables = {name: numpy_helper.to_array(tensor) for name, tensor in large.items()}
    if how := _equal_rows(tables.values(), [members]):
        return how
    # An embedding answers with its own rows, and a convolution's filters are no rows.
    readers = [node for node in nodes if node.op_type not in ("Gather", "Conv", "FusedConv")]
    read = {name for node in readers for name in node.input}
    if operands := [table for name, table in tables.items() if name in read]:
        return _equal_rows(operands, activations(model, _sample_members(members, set()), _widths(operands)))
    return None


def _equal_rows(tables: Iterable[Any], views: Iterable[Any]) -> str | None:
    """Whether one of the tables holds the rows of one of the views, which are the members in some form."""
    forms = [rows for view in views if (rows := _numbers(view)) is not None and rows.shape[1] > 1]
    for table in tables:
        if (kept := _numbers(table)) is not None:
            half = table.dtype if getattr(table, "dtype", None) in (torch.half, torch.bfloat16) else None
            for rows in forms:
                for laid in (kept, kept.T):
                    if laid.shape[1] == rows.shape[1] and (count := _matches(laid, rows, half)) >= FEWEST:
                        return f"it has a table in which {count:,} of them were found"
    return None


def _widths(tables: Iterable[Any]) -> set[int]:
    return {width for table in tables for width in (table.shape[0], prod(table.shape[1:]))}


def _sample_members(members: Inputs, taken: set[int]) -> Inputs:
    """A random few. Never as many as a table has rows, or a copy of it would pass for them."""
    count = max(set(range(1, min(SAMPLED, members.shape[0]) + 1)) - taken, default=1)
    return take(members, np.random.default_rng(0).permutation(members.shape[0])[:count])


def _table(part: Any, members: Inputs) -> Any:
    if isinstance(part, list) and len(part) >= FEWEST and isinstance(part[0], list | np.ndarray):
        with suppress(TypeError, ValueError):
            part = np.array(part, float)
    if isinstance(part, pd.DataFrame):  # It may have the labels as well.
        names = list(getattr(members, "columns", ()))
        return part[names] if names and set(names) <= set(part.columns) else part
    if isinstance(part, torch.Tensor) and (nn.parameter.is_lazy(part) or part.is_quantized or part.is_meta):
        return None
    is_array = isinstance(part, np.ndarray | torch.Tensor) or is_sparse(part)
    return part if is_array and part.ndim > 1 and max(part.shape) >= FEWEST else None


def transformed(parts: list[Any], members: Inputs) -> Iterator[Any]:
    """The members after each step of a pipeline, and after any transformer that stands alone."""
    done = set()
    for part in parts:
        if hasattr(type(part), "get_params") and id(part) not in done:
            steps = [step for _, step in getattr(part, "steps", [("", part)]) if hasattr(step, "transform")]
            rows = members
            # A step fails on rows that were not meant for it, and then they are not what it prepares.
            with suppress(Exception), warnings.catch_warnings(action="ignore"):
                if steps and isinstance(rows, pd.DataFrame):  # It may get only some of the columns.
                    rows = rows[list(getattr(steps[0], "feature_names_in_", rows.columns))]
                for step in steps:
                    done.add(id(step))
                    yield (rows := step.transform(rows.copy()))


def _in_buffers(buffers: list[torch.Tensor], members: Inputs, ask: Callable[[Inputs], Any]) -> str | None:
    wanted, views, looked_up = _widths(buffers), [], set[int]()
    rows = _sample_members(members, wanted)

    class Recording(TorchFunctionMode):
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            given = func(*args, **(kwargs or {}))
            if isinstance(given, torch.Tensor) and given.shape[:1] == rows.shape[:1]:
                if getattr(func, "__name__", "") in LOOK_UPS:
                    looked_up.update(map(id, args))
                if prod(given.shape[1:]) in wanted:
                    views.append(given.clone())
            return given

    with user_code("asking the module"), torch.no_grad(), Recording():
        ask(rows)
    return _equal_rows((buffer for buffer in buffers if id(buffer) not in looked_up), views)


def _numbers(table: Any) -> Any:
    """Flat rows, with a number in place of each word."""
    if is_sparse(table):
        return table.tocsr().astype(np.float64)
    values = as_array(table)
    if values.ndim < 2 or values.size == 0:
        return None
    values = values.reshape(len(values), -1)
    if values.dtype.kind not in "biuf":
        columns = pd.DataFrame(values).infer_objects().items()
        values = np.column_stack([c if c.dtype.kind in "biuf" else _hashed(c) for _, c in columns])
    return np.nan_to_num(values, posinf=0, neginf=0)


def _hashed(cells: pd.Series) -> np.ndarray:
    return pd.util.hash_array(cells.map(str).to_numpy(object)) / 2.0**64


def _matches(table: Any, rows: Any, half: torch.dtype | None) -> int:
    """How many different rows are in the table, but for rounding. Random projections make that quick."""
    from scipy.spatial import KDTree

    if not is_sparse(table) and (table[1:] >= table[:-1]).all():
        return 0  # Each column's quantiles or categories, which in coarse data are somebody's row by chance.
    if half and not is_sparse(rows):
        rows = torch.tensor(rows).to(half).float().nan_to_num().numpy()
    largest = as_array(abs(rows).max(axis=0)).ravel().astype(np.float64)
    scales = np.where(largest, largest, 1)[:, None]
    directions = np.random.default_rng(0).normal(size=(len(largest), 6)) / scales
    # An identity matrix or a table of one-hot labels is nobody's row.
    table = table[np.flatnonzero(np.ravel((table != 0).sum(1)) > 1)]
    ours, theirs = np.unique(rows @ directions, axis=0), np.nan_to_num(table @ directions)
    slack = ours.std(0).max() * (1e-4 if len(largest) > 3 else 1e-5)
    distances, places = KDTree(ours).query(theirs, p=np.inf, distance_upper_bound=slack)
    return len(set(places[np.isfinite(distances)]))
