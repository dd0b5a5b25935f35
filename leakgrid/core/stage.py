"""A unit of cached work, keyed by a hash of all that decides its result, and what it produces."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from leakgrid.core.data import Data
from leakgrid.utils.fingerprint import code_version


@dataclass(frozen=True)
class Artifact:
    """Tensors, kept as safetensors, and facts about them, kept as strict JSON (so no NaN or infinity)."""

    tensors: dict[str, Tensor] = field(default_factory=dict)
    info: dict[str, Any] = field(default_factory=dict)
    live: Any = None
    """An object that only a pickle could store, so it lasts for this run alone."""


@dataclass(frozen=True)
class Context:
    """What a stage's work is given, in whichever process it runs."""

    data: Data
    inputs: Mapping[str, Artifact]
    device: torch.device


@dataclass(frozen=True, eq=False)
class Stage:
    kind: str
    identity: Mapping[str, Any]
    """JSON of every setting and seed that the work reads, and the digest of its data."""
    work: Callable[[Context], Artifact]
    """Picklable, so that a worker can run it."""
    inputs: Mapping[str, "Stage"] = field(default_factory=dict)
    local: bool = False
    """It needs something that must not leave this process, such as a given model."""

    @cached_property
    def key(self) -> str:
        inputs = {role: stage.key for role, stage in self.inputs.items()}
        text = json.dumps([self.identity, inputs, code_version()], sort_keys=True, allow_nan=False)
        return f"{self.kind}-{hashlib.sha256(text.encode()).hexdigest()[:24]}"
