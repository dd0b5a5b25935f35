"""Long loops save their state as they go, so that an interrupted stage resumes where it was."""

import hashlib
import json
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from leakgrid.utils.files import write_atomically
from leakgrid.utils.keyed_files import refuse_changes
from leakgrid.utils.seeds import derive

SAVE_SECONDS = 60
DIGEST_BYTES = 32


@dataclass
class _Progress:
    folder: Path
    saved: float = field(default_factory=time.monotonic)
    loops: Counter[str] = field(default_factory=Counter)


_PROGRESS: ContextVar[_Progress | None] = ContextVar("progress", default=None)


@contextmanager
def progress_in(folder: Path | None) -> Iterator[None]:
    """Where the loops of one stage save their state. With no folder, they save nothing."""
    token = _PROGRESS.set(_Progress(folder) if folder else None)
    try:
        yield
    finally:
        _PROGRESS.reset(token)


def resumable(name: str, steps: int, *kept: Any) -> Iterator[int]:
    """`range(steps)`, less the steps that an interrupted run of this stage had done.

    `kept` is all that the loop changes, apart from torch's global generators. Each is a tensor, a generator,
    a dictionary, or has a `state_dict`, and is restored in place; with anything else, nothing is saved.
    `name` tells a stage's loops apart.
    """
    kept = tuple(thing for thing in kept if thing is not None)
    known = all(isinstance(t, Tensor | torch.Generator | dict) or hasattr(t, "state_dict") for t in kept)
    if (progress := _PROGRESS.get()) is None or not known:
        yield from range(steps)
        return
    progress.loops[name] += 1
    path = progress.folder / str(derive(steps, name, progress.loops[name]))
    for step in range(_restore(path, kept), steps):
        yield step
        if time.monotonic() - progress.saved >= SAVE_SECONDS or (step + 1 == steps and path.exists()):
            refuse_changes()
            _save(path, step + 1, kept)
            progress.saved = time.monotonic()


def _save(path: Path, done: int, kept: tuple[Any, ...]) -> None:
    gpu = torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None
    tensors: dict[str, Tensor] = {}
    layout = json.dumps(_encode([done, torch.get_rng_state(), gpu, *map(_state, kept)], tensors))
    tensors["layout"] = torch.frombuffer(bytearray(layout.encode()), dtype=torch.uint8)
    content = safetensors.torch.save(tensors)
    write_atomically(path, hashlib.sha256(content).digest() + content)


def _restore(path: Path, kept: tuple[Any, ...]) -> int:
    """The number of steps done. A damaged file counts as none."""
    saved = path.read_bytes() if path.exists() else b""
    digest, content = saved[:DIGEST_BYTES], saved[DIGEST_BYTES:]
    if hashlib.sha256(content).digest() != digest:
        return 0
    tensors = safetensors.torch.load(content)
    done, cpu, gpu, *states = _decode(json.loads(tensors["layout"].numpy().tobytes()), tensors)
    torch.set_rng_state(cpu)
    if gpu is not None:
        torch.cuda.set_rng_state(gpu)
    for thing, state in zip(kept, states, strict=True):
        if isinstance(thing, Tensor):
            thing.detach().copy_(state)
        elif isinstance(thing, torch.Generator):
            thing.set_state(state)
        elif isinstance(thing, dict):
            thing.update(state)
        else:
            thing.load_state_dict(state)
    return done


def _state(thing: Any) -> Any:
    if isinstance(thing, torch.Generator):
        return thing.get_state()
    return thing if isinstance(thing, Tensor | dict) else thing.state_dict()


def _encode(value: Any, tensors: dict[str, Tensor]) -> Any:
    """As JSON, with its tensors set aside, because the store holds no pickles."""
    if isinstance(value, Tensor):
        key = str(len(tensors))
        tensors[key] = value.detach().cpu().clone(memory_format=torch.contiguous_format)
        return {"tensor": key, "device": value.device.type}
    if isinstance(value, dict):
        return {"items": _encode(list(value.items()), tensors)}
    return [_encode(item, tensors) for item in value] if isinstance(value, list | tuple) else value


def _decode(value: Any, tensors: dict[str, Tensor]) -> Any:
    if isinstance(value, dict) and "tensor" in value:
        return tensors[value["tensor"]].to(value["device"])
    if isinstance(value, dict):
        return dict(_decode(value["items"], tensors))
    return [_decode(item, tensors) for item in value] if isinstance(value, list) else value
