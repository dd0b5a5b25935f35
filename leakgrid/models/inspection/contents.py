"""Everything that a model holds or that its code uses, found without running it."""

import dis
import re
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import pairwise
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import torch

PLAIN = (str, bytes, int, float, type(None), np.generic, type, ModuleType)
NOT_ROWS = {"columns", "dtypes", "shape", "mean", "std", "min", "max", "median", "append", "extend"}
"""A function that uses a table for these alone does not need its rows."""
NOT_ANSWERING = "__init__|fit|^train|load|setup|eval"
"""In the names of methods that use the data to make or to test the model, and not to answer."""


def objects_in(model: Any) -> Iterator[Any]:
    """The model and every object that it leads to: each once, the outermost first."""
    waiting, seen = deque([model]), {id(model): model}
    while waiting:
        yield (part := waiting.popleft())
        for inner in _children(part):
            if not isinstance(inner, PLAIN) and id(inner) not in seen:
                seen[id(inner)] = inner
                waiting.append(inner)


def attributes(part: Any) -> Mapping[str, Any]:
    """Its own, found without running any property."""
    return getattr(part, "__dict__", {})


def _children(part: Any) -> list[Any]:
    if isinstance(part, np.ndarray):
        return list(part.flat) if part.dtype == object else []
    if isinstance(part, pd.DataFrame | pd.Series | pd.Index | torch.Tensor):
        return []
    if isinstance(part, list | tuple | set | frozenset | deque | dict):
        return [*part, *part.values()] if isinstance(part, dict) else list(part)
    if isinstance(part, MethodType):
        return [part.__self__, part.__func__]
    if isinstance(part, partial):
        return [part.func, part.args, part.keywords]
    if isinstance(part, FunctionType):
        return [part.__defaults__, part.__kwdefaults__, *_used(part)]
    if isinstance(part, torch.jit.ScriptModule):
        return [*part.parameters(), *part.buffers()]
    if type(part).__module__.partition(".")[0] in sys.stdlib_module_names:
        # A logger or a thread would lead to everything in the process.
        return [vars(part)] if isinstance(part, SimpleNamespace) else [getattr(part, "__wrapped__", None)]
    slots = [getattr(part, name, None) for name in getattr(type(part), "__slots__", ())]
    kinds = [kind for kind in type(part).__mro__ if _is_users(kind.__module__)]
    members = (member for kind in kinds for member in vars(kind).items())
    shared = [value for name, value in members if not re.search(NOT_ANSWERING, name)]
    return [getattr(part, "__dict__", None), *slots, *shared]


def _used(function: FunctionType) -> Iterator[Any]:
    """Only the variables that it reads, since the data often lies in the same file."""
    scope = dict(function.__globals__) if _is_users(function.__globals__.get("__name__", "")) else {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable is not set.
            scope[name] = cell.cell_contents
    return _read(function.__code__, scope) if scope else iter(())


def _read(code: CodeType, scope: Mapping[str, Any]) -> Iterator[Any]:
    for step, following in pairwise(dis.get_instructions(code)):
        if isinstance(step.argval, CodeType):
            yield from _read(step.argval, scope)
        elif step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            value = scope.get(step.argval)
            attribute = following.argval if following.opname in ("LOAD_ATTR", "LOAD_METHOD") else ""
            if isinstance(value, ModuleType) and _is_users(value.__name__):
                yield vars(value).get(attribute)
            elif attribute not in NOT_ROWS:
                yield value


def _is_users(module: str) -> bool:
    top = module.partition(".")[0]
    file = getattr(sys.modules.get(top), "__file__", None) or ""
    return not (top in sys.stdlib_module_names or top == "leakgrid" or "-packages" in file)
