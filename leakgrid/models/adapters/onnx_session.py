"""A graph run on the CPU by ONNX Runtime, and fed rows in the form that it declares."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from leakgrid.models.adapters.signature import InputSpec, fill
from leakgrid.readers.examples import Inputs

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

    def run(self, inputs: Inputs) -> Iterator[tuple[int, dict[str, Any]]]:
        """Each batch's number of rows, and its outputs by name."""
        feed, rows = fill(self.specs, inputs), inputs.shape[0]
        names, step = [output.name for output in self._session.get_outputs()], self._fixed_rows or rows
        # A graph exported for a fixed number of rows gets the last row again, to fill its last batch.
        for batch in np.arange(-(-rows // step) * step).clip(max=rows - 1).reshape(-1, step):
            outputs = self._session.run(None, {name: values[batch] for name, values in feed.items()})
            yield step, dict(zip(names, outputs, strict=True))


def _input_spec(declared: Any) -> InputSpec:
    kind = declared.type.removeprefix("tensor(").removesuffix(")")
    shape = tuple(side if isinstance(side, int) else -1 for side in declared.shape[1:])
    return InputSpec(declared.name, np.dtype(TYPES.get(kind, kind)), shape if declared.shape else (-1,))
