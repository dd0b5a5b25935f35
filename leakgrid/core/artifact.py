"""What a stage of work produces."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor


@dataclass(frozen=True)
class Artifact:
    """Tensors, kept as safetensors, and facts about them, kept as strict JSON (so no NaN or infinity)."""

    tensors: dict[str, Tensor] = field(default_factory=dict)
    info: dict[str, Any] = field(default_factory=dict)
    live: Any = None
    """An object that only a pickle could store, so it lasts for this run alone."""
