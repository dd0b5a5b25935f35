"""A model in an ONNX file."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from leakgrid.models.adapters.adapter import Local
from leakgrid.models.adapters.onnx_graph import Session, values_in_graph, words_in_graph
from leakgrid.models.inspection.columns import Column
from leakgrid.models.inspection.stored_rows import rows_in_graph
from leakgrid.models.outputs.answers import Answers
from leakgrid.readers.examples import Inputs
from leakgrid.utils.errors import InputError
from leakgrid.utils.fingerprint import content_digest


class OnnxFile(Local):
    description = "an ONNX file"
    free = True

    def __init__(self, path: Path) -> None:
        self.name, self._path = path.name, path
        try:
            self.content()  # Before the graph is read, so that the run notices a change from here on.
            self._session = Session(path)
        except ImportError:
            raise InputError(
                "reading ONNX needs an extra: pip install '.[onnx]' in leakgrid's clone"
            ) from None
        except Exception as error:  # ONNX Runtime's errors share no other base.
            raise InputError(f"{path.name} cannot be read as an ONNX classifier: {error}") from None
        self.declare(self._session.specs)

    def answer(self, inputs: Inputs) -> Answers:
        batches = [self.answers_in(outputs, rows) for rows, outputs in self._session.run(inputs)]
        return Answers.joined(batches)[np.arange(inputs.shape[0])]

    def known_columns(self) -> dict[str, Column]:
        text = [spec.name for spec in self.specs if spec.dtype == object]
        with suppress(ImportError):
            return dict.fromkeys(text, Column(words_in_graph(self._path))) if text else {}
        return {}

    def readable_objects(self) -> Any:
        return list(values_in_graph(self._path))

    def stored_rows(self, members: Inputs) -> str | None:
        try:
            return rows_in_graph(self._path, members)
        except ImportError:
            return "it may, and searching its graph needs an extra: pip install '.[onnx]' in leakgrid's clone"
        except Exception as error:
            return f"it may, since its graph could not be searched ({type(error).__name__})"

    def content(self) -> Any:
        """Large graphs keep their weights in a file of a like name."""
        alike = (path for path in self._path.parent.iterdir() if path.name.startswith(self._path.name))
        return [content_digest(path) for path in sorted(alike) if path.is_file()]
