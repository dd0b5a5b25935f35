"""Using the hardware well: repeatable arithmetic, CUDA graphs, and stacks sized to the memory."""

import os
import platform
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
from torch import nn

from leakgrid.utils.meter import Meter

Item = TypeVar("Item")
Made = TypeVar("Made")

WARM_UP_STEPS = 3
CPU_STACK_BYTES = 2**29
"""Fixed, so that results on a CPU do not depend on what else is running."""


class GraphedStep:
    """Calls `step`, and on a GPU replays it as a CUDA graph after the first few calls.

    The step must keep its state in place, in tensors, and never wait for the host, so enable this only
    for networks that opt in (see `core.networks`). Its queries are charged to the meter at every replay.
    Its arguments must be tensors. A call with other shapes than the first one is made as usual.
    """

    def __init__(self, step: Callable[..., None], enabled: bool, meter: Meter | None = None) -> None:
        self._step, self._enabled, self._meter = step, enabled, meter or Meter(0)
        self._calls, self._shapes = 0, list[torch.Size]()

    def __call__(self, *arguments: Any) -> None:
        shapes = [argument.shape for argument in arguments] if self._enabled else []
        self._shapes = self._shapes or shapes
        self._calls += shapes == self._shapes
        if not self._enabled or self._calls <= WARM_UP_STEPS or shapes != self._shapes:
            return self._step(*arguments)
        if self._calls == WARM_UP_STEPS + 1:
            self._graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
            self._inputs = [argument.clone() for argument in arguments]
            try:
                with self._meter.recording() as self._charge, torch.cuda.graph(self._graph):
                    self._step(*self._inputs)
            finally:  # After a failed capture, torch stays on the stream that it captured.
                torch.cuda.set_stream(stream)
        for captured, argument in zip(self._inputs, arguments, strict=True):
            captured.copy_(argument)
        self._charge()
        self._graph.replay()


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """On a GPU, deterministic kernels and full float32 products. A CPU has both already.

    An operation with no deterministic kernel, which a user's network may hold, warns and runs.
    """
    with ExitStack() as undo:
        if device.type == "cuda":
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            if not torch.are_deterministic_algorithms_enabled():
                torch.use_deterministic_algorithms(True, warn_only=True)
                undo.callback(torch.use_deterministic_algorithms, False)
                # That mode would also fill every new tensor, at a kernel each.
                undo.enter_context(_setting(torch.utils.deterministic, fill_uninitialized_memory=False))
            undo.enter_context(_setting(torch.backends.cudnn, deterministic=True, benchmark=False))
            undo.enter_context(_without_tf32())
        yield


@contextmanager
def _without_tf32() -> Iterator[None]:
    """Torch has older flags and newer ones, and refuses to read an older one while they disagree."""
    backends: Any = torch.backends
    cudnn, products = backends.cudnn, (backends.cuda.matmul, backends.mkldnn.matmul)
    newer = *products, cudnn.conv, cudnn.rnn
    with ExitStack() as undo:
        for backend in newer:
            inherits = backend in products and backend.fp32_precision == backends.fp32_precision
            undo.callback(setattr, backend, "fp32_precision", "none" if inherits else backend.fp32_precision)
        with suppress(RuntimeError):
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        with suppress(RuntimeError):
            undo.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
        torch.set_float32_matmul_precision("highest")
        cudnn.allow_tf32 = False
        for backend in newer:
            backend.fp32_precision = "ieee"
        yield


def without_cudnn_recurrence(network: nn.Module) -> AbstractContextManager[None]:
    """cuDNN's recurrent layers give no gradients in evaluation mode, and keep dropout seeds of their own."""
    recurrent = any(isinstance(layer, nn.RNNBase) for layer in network.modules())
    return _setting(torch.backends.cudnn, enabled=False) if recurrent else nullcontext()


@contextmanager
def _setting(backend: object, **flags: bool) -> Iterator[None]:
    with ExitStack() as undo:
        for flag, value in flags.items():
            undo.callback(setattr, backend, flag, getattr(backend, flag))
            setattr(backend, flag, value)
        yield


@contextmanager
def without_denormals() -> Iterator[None]:
    """Late in training many gradients and moments are denormal numbers, which halve a CPU's speed."""
    flushed = sys.float_info.min / 2 == 0  # Torch can set the mode, but not read it.
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(flushed)


_BFLOAT16: ContextVar[bool | None] = ContextVar("bfloat16", default=None)


@contextmanager
def bfloat16_if(allowed: bool) -> Iterator[None]:
    """Settle `has_bfloat16` by what all of a run's workers have, whatever this machine has."""
    token = _BFLOAT16.set(allowed)
    try:
        yield
    finally:
        _BFLOAT16.reset(token)


def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulated, it is slower than float32."""
    if (settled := _BFLOAT16.get()) is not None:
        return settled
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def mixed_precision(device: torch.device, wanted: bool = True) -> AbstractContextManager[object]:
    """Products in bfloat16, where the hardware has it. A CUDA graph cannot keep the cache of casts."""
    if not (wanted and has_bfloat16(device)):
        return nullcontext()
    return torch.autocast(device.type, torch.bfloat16, cache_enabled=False)


def stack_size(bytes_each: float, device: torch.device) -> int:
    """How many members of that size to stack at once."""
    room: float = CPU_STACK_BYTES
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        room = (torch.cuda.mem_get_info()[0] + cached) / 2
    return max(1, int(room // bytes_each))


def in_stacks(items: Sequence[Item], size: int, work: Callable[[Sequence[Item]], list[Made]]) -> list[Made]:
    """Do the work a stack at a time, halving the stack whenever the GPU's memory runs out."""
    done: list[Made] = []
    while len(done) < len(items):
        stack = items[len(done) : len(done) + size]
        try:
            done += work(stack)
        except torch.OutOfMemoryError:
            if len(stack) == 1:
                raise
            size = len(stack) // 2
    return done


def cpu_name() -> str:
    """All that decides the last bits of a result on it."""
    kernels, threads = torch.backends.cpu.get_cpu_capability(), torch.get_num_threads()
    name = torch.cpu.get_capabilities().get("cpu_name", platform.machine())
    return f"{name} CPU ({kernels}, {threads} thread{'s' * (threads > 1)})"


def local_device(asked: str) -> torch.device:
    """For work in this process, whatever the workers have."""
    return torch.device("cuda" if asked != "cpu" and torch.cuda.is_available() else "cpu")


def device_of(network: torch.nn.Module) -> torch.device:
    return next(network.parameters()).device
