"""A model in an ONNX file, run on the CPU by ONNX Runtime."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from leakgrid.core.errors import InputError
from leakgrid.core.fingerprint import content_digest
from leakgrid.models.adapter import Local
from leakgrid.models.outputs import Answers
from leakgrid.models.signature import InputSpec, as_answers, fill
from leakgrid.readers.examples import Inputs

TYPES = {"float": "float32", "double": "float64", "string": "object"}


class OnnxFile(Local):
    description = "an ONNX file"
    free = True

    def __init__(self, path: Path) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        try:
            import onnxruntime
        except ImportError:
            raise InputError("reading ONNX needs an extra: pip install 'leakgrid[onnx]'") from None
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # Errors reach the user once, as exceptions.
        try:
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
            self._slots = [_slot(declared) for declared in self._session.get_inputs()]
            rows = self._session.get_inputs()[0].shape[:1]
        except Exception as error:  # ONNX Runtime's errors share no other base.
            raise InputError(f"{path.name} cannot be read as an ONNX classifier: {error}") from None
        self.name, self._path = path.name, path
        self.declare(self._slots)
        self._fixed_rows = rows[0] if rows and isinstance(rows[0], int) and rows[0] > 0 else None

    def answer(self, inputs: Inputs) -> Answers:
        feed, rows = fill(self._slots, inputs), len(inputs)
        step = self._fixed_rows or rows
        # A graph exported for a fixed number of rows gets the last row again, to fill its last batch.
        batches = np.arange(-(-rows // step) * step).clip(max=rows - 1).reshape(-1, step)
        parts = [self._run({name: values[batch] for name, values in feed.items()}, step) for batch in batches]
        return Answers(np.concatenate([part.values for part in parts])[:rows], parts[0].classes)

    def content(self) -> Any:
        """Large graphs keep their weights in a file of a like name."""
        return [
            content_digest(path)
            for path in sorted(self._path.parent.iterdir())
            if path.is_file() and path.name.startswith(self._path.name)
        ]

    def _run(self, feed: dict[str, np.ndarray], rows: int) -> Answers:
        names = [output.name for output in self._session.get_outputs()]
        return as_answers(dict(zip(names, self._session.run(None, feed), strict=True)), rows, self.output)


def _slot(declared: Any) -> InputSpec:
    kind = declared.type.removeprefix("tensor(").removesuffix(")")
    shape = tuple(side if isinstance(side, int) else -1 for side in declared.shape[1:])
    return InputSpec(declared.name, np.dtype(TYPES.get(kind, kind)), shape if declared.shape else (-1,))
