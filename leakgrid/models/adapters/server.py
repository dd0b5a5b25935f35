"""A model behind HTTP: the Open Inference Protocol v2, or the `instances` and `predictions` form."""

import operator
import re
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from leakgrid.models.adapters.adapter import Adapter
from leakgrid.models.adapters.http import Endpoint, Refused
from leakgrid.models.adapters.signature import InputSpec, as_numbers, fill
from leakgrid.models.options import ServerOptions
from leakgrid.models.outputs.answers import Answers, Kind
from leakgrid.models.outputs.replies import score_outputs
from leakgrid.readers.arrays import dense
from leakgrid.readers.examples import Inputs
from leakgrid.readers.names import quoted
from leakgrid.utils.errors import InputError
from leakgrid.utils.meter import Meter

RequestFormat = Callable[[Inputs], Any]
"""From rows to the body of a request."""

V2_PATH = r"(.*/v2/models/[^/]+(?:/versions/[^/]+)?)(?:(/infer/?)|/?)"
BAD_REQUEST = (400, 404, 415, 422, 500)
V2_TYPES = {"BOOL": "bool", "BYTES": "object", "BF16": "float32"}
V2_TYPES |= {f"FP{bits}": f"float{bits}" for bits in (16, 32, 64)}
V2_TYPES |= {f"{kind.upper()}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)}


def remote(url: str, options: ServerOptions, kind: Kind | None, output: str | None) -> Adapter:
    """The adapter for the protocol that the URL's path shows."""
    endpoint = Endpoint(url, options)
    if v2 := re.fullmatch(V2_PATH, endpoint.path):
        return OpenInference(endpoint, v2[1], v2[2] or "/infer", kind, output)
    return Instances(endpoint, endpoint.path, output)


class Remote(Adapter):
    """Servers differ in the requests that they take, so the first batch tries each form in turn."""

    batch_size = 64

    def __init__(self, endpoint: Endpoint, path: str, output: str | None) -> None:
        self._endpoint, self._path, self.output, self.name = endpoint, path, output, endpoint.name
        self._form: RequestFormat | None = None

    @property
    def concurrency(self) -> int:
        return self._endpoint.concurrency if self._form else 1

    @abstractmethod
    def forms(self, inputs: Inputs) -> list[RequestFormat]:
        """The most informative first."""

    @abstractmethod
    def read(self, reply: Any) -> Any: ...

    def ask(self, inputs: Inputs, meter: Meter) -> Answers:
        refusals, inputs = [], dense(inputs)
        for form in [self._form] if self._form else self.forms(inputs):
            try:
                reply = self._endpoint.post(self._path, form(inputs), meter, inputs.shape[0])
            except Refused as refusal:
                if refusal.status not in BAD_REQUEST:
                    raise
                refusals.append(str(refusal))
                continue
            self._form = form
            try:
                return self.answers_in(self.read(reply), inputs.shape[0])
            except InputError:
                raise
            except (LookupError, TypeError, ValueError, OverflowError) as error:
                keys = f"; it holds {quoted(reply)}" if isinstance(reply, dict) else ""
                cause = f"it lacks {error}" if isinstance(error, KeyError) else "its rows are irregular"
                raise InputError(f"the reply of {self.name} cannot be read: {cause}{keys}") from None
        raise InputError("\nThen, to another form of the request: ".join(dict.fromkeys(refusals)))

    def close(self) -> None:
        self._endpoint.close()


class Instances(Remote):
    description = "a server that takes `instances`"

    def forms(self, inputs: Inputs) -> list[RequestFormat]:
        forms: list[RequestFormat] = [
            lambda rows: {"instances": _plain(rows).tolist()},
            lambda rows: {"instances": [dict(zip(map(str, rows), row, strict=True)) for row in _plain(rows)]},
        ]
        if not isinstance(inputs, pd.DataFrame):
            return forms[:1]
        return forms if _numeric(inputs) else forms[::-1]

    def read(self, reply: Any) -> Any:
        return reply["predictions"]


class OpenInference(Remote):
    description = "an Open Inference server"

    def __init__(
        self, endpoint: Endpoint, model: str, ending: str, kind: Kind | None, output: str | None
    ) -> None:
        super().__init__(endpoint, model + ending, output)
        try:
            metadata = endpoint.get(model)
            inputs = metadata.get("inputs") or []
            self.declare(list(map(_input_spec, inputs)))
            listed = [str(declared["name"]) for declared in metadata.get("outputs") or []]
        except Refused as refusal:  # A gateway may pass on inference alone.
            if refusal.status == 0:
                raise
            inputs, listed = [], []
        except (LookupError, TypeError, AttributeError) as error:
            raise InputError(f"the metadata of {self.name} cannot be read: {error!r}") from None
        self._types = {str(declared["name"]): declared["datatype"] for declared in inputs}
        self._scores: list[str] = []
        self._wanted = [[output] if output else []]
        if not output and kind not in ("labels", "values"):
            self._scores = score_outputs(listed)
            # A server may give only its first output unless it is asked, or only one at a time.
            everything = list(dict.fromkeys([*self._scores, *listed]))
            self._wanted = [everything, *([name] for name in self._scores), []] if len(listed) > 1 else [[]]
            if kind != "logits" and listed in ([], ["predict"]):  # MLServer need not list this one.
                self._wanted.insert(0, ["predict_proba"])

    def forms(self, inputs: Inputs) -> list[RequestFormat]:
        if self.specs:
            layouts = [list(self.specs)]
        elif isinstance(inputs, pd.DataFrame):
            columns = [InputSpec(str(name), _dtype(cells), ()) for name, cells in inputs.items()]
            whole = InputSpec("input-0", np.dtype("f" if (inputs.dtypes == "float32").all() else "d"), (-1,))
            layouts = [[whole], columns] if _numeric(inputs) else [columns]
        else:
            layouts = [[InputSpec("input-0", _dtype(inputs), (-1,))]]
        return [partial(_request, specs, self._types, wanted) for wanted in self._wanted for specs in layouts]

    def read(self, reply: Any) -> Any:
        given = {out["name"]: np.array(out["data"]).reshape(out["shape"]) for out in reply["outputs"]}
        if len(self._wanted) > 1 and self._scores and not score_outputs(list(given)):
            raise InputError(
                f"{self.name} lists the output {quoted(self._scores)}, but gave only {quoted(given)}; "
                "if no client can get more, name that one with --output-name"
            )
        return given


def _request(specs: list[InputSpec], types: dict[str, str], outputs: list[str], inputs: Inputs) -> Any:
    names = {np.dtype(dtype): name for name, dtype in V2_TYPES.items()}
    tensors: list[dict[str, Any]] = []
    for name, values in fill(specs, inputs).items():
        datatype, data = types.get(name) or names[values.dtype], _plain(values.ravel()).tolist()
        tensors.append({"name": name, "shape": values.shape, "datatype": datatype, "data": data})
        if values.dtype == object:
            tensors[-1]["parameters"] = {"content_type": "str"}
    request: dict[str, Any] = {"inputs": tensors}
    if len(specs) > 1:
        request["parameters"] = {"content_type": "pd"}
    return request | ({"outputs": [{"name": name} for name in outputs]} if outputs else {})


def _input_spec(declared: dict[str, Any]) -> InputSpec:
    shape = tuple(map(operator.index, declared["shape"][1:]))
    return InputSpec(str(declared["name"]), np.dtype(V2_TYPES[declared["datatype"]]), shape)


def _dtype(values: pd.Series | np.ndarray) -> np.dtype:
    if isinstance(values.dtype, np.dtype):
        return values.dtype if values.dtype.kind in "biuf" else np.dtype(object)
    kind = pd.Series(values).dropna().astype(object).infer_objects().dtype
    return as_numbers(pd.DataFrame(values)).dtype if kind.kind in "biuf" else np.dtype(object)


def _numeric(table: pd.DataFrame) -> bool:
    return all(map(pd.api.types.is_numeric_dtype, table.dtypes))


def _plain(values: Inputs) -> np.ndarray:
    """Python's own numbers and strings, with null for what is missing, since JSON has no NaN."""
    cells = np.array(values.astype(object))
    cells[np.asarray(pd.isna(values))] = None
    return cells
