"""Hook a recorder into an Opacus loop, at its two ends: the backward pass and the weights' own optimizer.

All that lies between is under test, so nothing there is replaced or trusted.
"""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from opacus import optimizers
from opacus.utils.batch_memory_manager import BatchSplittingSampler
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from leakgrid.core.errors import InputError
from leakgrid.targets.watched.recorder import Declared, Recorder, Step

FEWEST_VALUES = 3


class OpacusHooks:
    def __init__(self, optimizer: Any, loader: Any) -> None:
        _refuse_unsupported(optimizer, loader)
        self._optimizer, self._parameters = optimizer, optimizer.params
        self._ghost = isinstance(optimizer, optimizers.DPOptimizerFastGradientClipping)
        self._accountant = _accountant_of(optimizer)
        self.recorder = Recorder(self._parameters, len(loader.dataset))
        self.declared, self.expected_rows = self._declared(), float(optimizer.expected_batch_size or 0)
        """As they were before the first step."""
        self._step: Step | None = None
        self._queued, self._started, self._unseen = False, False, 0
        self._norms: Tensor | None = None
        self._first_pass: tuple[list[Tensor], int, int] | None = None
        for parameter in self._parameters:
            parameter.register_post_accumulate_grad_hook(self._during_backward)
        optimizer.original_optimizer.register_step_pre_hook(self._before_update)
        optimizer.watched_by_leakgrid = True
        _listen_to(loader.batch_sampler, self.recorder)

    def doubt(self, steps: int) -> str | None:
        """What the hooks know that they missed."""
        if self._unseen:
            return f"{self._unseen:,} steps had no backward pass, or other parameters than those watched"
        counted = sum(count for *_, count in getattr(self._accountant, "history", ()))
        if counted > steps:
            return (
                f"the accountant counted {counted:,} steps, but {steps:,} were watched; watch the whole run"
            )
        return None

    def _declared(self) -> Declared:
        optimizer = self._optimizer
        divisor = optimizer.expected_batch_size if optimizer.loss_reduction == "mean" else 1
        return Declared(float(optimizer.noise_multiplier), float(optimizer.max_grad_norm), float(divisor))

    def _during_backward(self, _: Tensor) -> None:
        # Only at the end of the pass has every layer its per-row gradients. Torch has no public hook there.
        self._queued = True
        torch.autograd.Variable._execution_engine.queue_callback(self._after_backward)

    @torch.no_grad()
    def _after_backward(self) -> None:
        if self._queued:
            self._queued = False
            self._after_ghost_pass() if self._ghost else self._after_pass()

    def _after_pass(self) -> None:
        found = [getattr(parameter, "grad_sample", None) for parameter in self._parameters]
        if any(each is None for each in found):
            return
        samples: list[Any] = [each[-1] if isinstance(each, list) else each for each in found]
        step, rows = self._current(continues=isinstance(found[0], list)), len(samples[0])
        count = step.take(rows)
        if step.kind is None:
            return
        _note_largest(
            step, [each.flatten(1).norm(dim=1) if each.ndim > 1 else each.abs() for each in samples]
        )
        canary = self.recorder.canary(self._declared(), self._parameters)
        for sample, part in zip(samples, canary, strict=True):
            sample[count:], sample[:count] = 0, part
        # The plain gradient too, for a loop that goes round the clipping.
        self._set_gradients(count / self._averaged_over(rows))

    def _after_ghost_pass(self) -> None:
        """Ghost clipping has no per-row gradients: one pass finds their norms, and a second is weighted.

        So every row is given the canary's norms, and the canaries get the weight that the rows then got.
        """
        norms: list[Any] = [getattr(parameter, "_norm_sample", None) for parameter in self._parameters]
        if any(each is None for each in norms) or any(p.grad is None for p in self._parameters):
            return
        gradients = [parameter.grad for parameter in self._parameters]
        if norms[0] is not self._norms:
            self._norms, self._first_pass = norms[0], None
            step, rows = self._current(continues=False), len(norms[0])
            count = step.take(rows)
            if step.kind is not None:
                _note_largest(step, norms)
                canary = self.recorder.canary(self._declared(), self._parameters)
                for parameter, norm, part in zip(self._parameters, norms, canary, strict=True):
                    parameter._norm_sample = torch.full_like(norm, part.norm(), dtype=torch.float32)
                self._norms = self._parameters[0]._norm_sample
                self._first_pass = [each.clone() for each in gradients], rows, count
                self._set_gradients(count / self._averaged_over(rows))
        elif self._first_pass and self._step:
            first, rows, count = self._first_pass
            weight = _dot(gradients, first) / _dot(first, first) / self._averaged_over(rows)
            if not weight.isfinite():  # The rows had no gradient to be weighted.
                weight, self._step.canaries = torch.zeros(()), self._step.canaries - count
            self._set_gradients(count * float(weight))

    def _current(self, *, continues: bool) -> Step:
        """A step goes on while its sum is kept, as `BatchMemoryManager` does. Else its pass was dropped."""
        if self._step is None or not (continues or self._parameters[0].summed_grad is not None):
            self._step, self._started = self.recorder.begin(self._declared()), True
        return self._step

    def _averaged_over(self, rows: int) -> int:
        return max(rows, 1) if self._optimizer.loss_reduction == "mean" else 1

    def _set_gradients(self, canaries: float) -> None:
        canary = self.recorder.canary(self._declared(), self._parameters)
        for parameter, part in zip(self._parameters, canary, strict=True):
            parameter.grad = canaries * part

    @torch.no_grad()
    def _before_update(self, *_: Any) -> None:
        if not self._started:
            raise InputError(
                "this loop cannot be watched: its backward pass gave no per-row gradients; "
                "use the grad_sample_mode hooks, functorch or ghost"
            )
        step, self._step = self._step, None
        gradients = [parameter.grad for parameter in self._optimizer.params]
        if step is None or len(gradients) != len(self._parameters) or any(g is None for g in gradients):
            step, self._unseen = Step(None), self._unseen + 1
        self.recorder.finish(step, self._declared(), gradients)
        if step.kind is not None:  # Or the canaries would steer the training.
            for gradient in gradients:
                gradient.zero_()


def _note_largest(step: Step, norms: Sequence[Tensor]) -> None:
    whole = torch.stack([each.cpu().double().flatten() for each in norms]).norm(dim=0)
    step.largest = max([step.largest, *whole.nan_to_num(0).tolist()])


def _dot(first: Sequence[Tensor], second: Sequence[Tensor]) -> Tensor:
    return torch.stack(
        [(a.double() * b.double()).sum().cpu() for a, b in zip(first, second, strict=True)]
    ).sum()


def _listen_to(sampler: Any, recorder: Recorder) -> None:
    """The sampler stays the object and the kind that it was, since Opacus asks for both."""
    while isinstance(sampler, BatchSplittingSampler):
        sampler = sampler.sampler
    kind = type(sampler)

    def batches(self: Any) -> Iterator[Any]:
        for batch in kind.__iter__(self):
            recorder.drew(batch)
            yield batch

    sampler.__class__ = type(kind.__name__, (kind,), {"__iter__": batches})


def _accountant_of(optimizer: Any) -> Any:
    """The one that `make_private` attached, if it is still there."""
    hook = optimizer.step_hook
    return inspect.getclosurevars(hook).nonlocals.get("self") if inspect.isfunction(hook) else None


def _refuse_unsupported(optimizer: Any, loader: Any) -> None:
    kinds = " ".join(kind.__name__ for kind in type(optimizer).__mro__)
    if not isinstance(optimizer, optimizers.DPOptimizer):
        raise InputError(
            f"watch needs the optimizer that Opacus's make_private returned, not a {type(optimizer).__name__}"
        )
    if "Distributed" in kinds or "FSDP" in kinds:
        raise InputError("distributed training cannot be watched; watch the same loop in one process")
    if "AdaClip" in kinds or hasattr(optimizer, "_adjusted_noise_multiplier"):
        raise InputError("adaptive clipping cannot be watched: it spends privacy outside the gradients")
    if getattr(optimizer, "watched_by_leakgrid", False):
        raise InputError("this optimizer is watched already; use the watcher that you have")
    if not isinstance(loader, DataLoader):
        raise InputError(
            f"watch needs the loader that Opacus's make_private returned, not a {type(loader).__name__}"
        )
    if isinstance(loader.dataset, IterableDataset) or not hasattr(loader.batch_sampler, "__dict__"):
        raise InputError("the loader has no batch sampler, so its batches cannot be checked")
    if not optimizer.max_grad_norm > 0:
        raise InputError(f"max_grad_norm must be above 0, not {optimizer.max_grad_norm}")
    if sum(parameter.numel() - 1 for parameter in optimizer.params) < FEWEST_VALUES:
        raise InputError("the model has too few trainable weights for its noise to be measured")
    if any(parameter.dtype == torch.float16 for parameter in optimizer.params):
        raise InputError("float16 weights cannot hold a canary; watch the loop with float32 weights")
