"""Find the objects of a running loop, check that they can be watched, and listen without changing them."""

import gc
import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from opacus import optimizers
from opacus.grad_sample import GradSampleHooks
from opacus.utils.adaptive_clipping.adaptive_clipping_utils import DPLossFastGradientAdaptiveClipping
from torch.utils.data import DataLoader, IterableDataset

from leakgrid.targets.watched.clipping import unobserved
from leakgrid.targets.watched.recorder import Recorder
from leakgrid.utils.errors import InputError

FEWEST_VALUES = 3
WRONG_OBJECT = "watch needs the {} that Opacus's make_private returned, not a {}"


class Hook:
    """It never raises in the loop, and a copy of the model, or a saved one, does not take it along."""

    def __init__(self, act: Callable[..., Any] | None = None, recorder: Recorder | None = None) -> None:
        self._act, self._recorder = act, recorder

    def __call__(self, *arguments: Any) -> None:
        if self._act and self._recorder:
            try:
                with unobserved():
                    self._act(*arguments)
            except Exception as error:
                self._recorder.lose(error)

    def __reduce__(self) -> tuple[Any, ...]:
        return Hook, ()


def passing_to(hook: Hook, function: Callable[..., Any], *arguments: Any) -> Any:
    result = function(*arguments)
    hook(result)
    return result


def before_next_backward(hook: Hook) -> None:
    """Torch has no hook that is given the loss, so its function is wrapped for one call."""
    backward = getattr(torch.autograd.backward, "unwatched", torch.autograd.backward)

    def once(tensors: Any, *arguments: Any, **keywords: Any) -> None:
        torch.autograd.backward = backward
        hook(tensors)
        backward(tensors, *arguments, **keywords)

    vars(once)["unwatched"] = backward
    vars(torch.autograd)["backward"] = once


def alive(*kinds: type) -> list[list[Any]]:
    """The objects of each kind. Opacus's optimizer has no link to the model, the loss or a scheduler."""
    objects = gc.get_objects()
    wanted = {kind for kind in set(map(type, objects)) if any(base in kinds for base in kind.__mro__)}
    found = [each for each in objects if type(each) in wanted]
    return [[each for each in found if isinstance(each, kind)] for kind in kinds]


def living(references: Sequence[Any]) -> list[Any]:
    return [each for reference in references if (each := reference()) is not None]


def extend(target: Any, members: dict[str, Any]) -> None:
    """It stays the object and the kind that it was, since Opacus asks for both. It is saved as it was."""
    kind = type(target)
    saved = {"__reduce_ex__": lambda each, _: (object.__new__, (kind,), each.__getstate__())}
    target.__class__ = type(kind.__name__, (kind,), members | saved)


def around(target: Any, name: str, call: Callable[[Callable[[], Any]], Any]) -> property:
    """A method that goes through `call`, even once the loop has put one of its own in its place."""
    kind = type(target)

    def get(each: Any) -> Any:
        method = vars(each).get(name) or getattr(kind, name).__get__(each)

        def through(*given: Any, **named: Any) -> Any:
            return call(partial(method, *given, **named) if given or named else method)

        return through if each is target else method

    return property(
        get, lambda each, value: vars(each).update({name: value}), lambda each: vars(each).pop(name)
    )


def sampler_of(optimizer: Any, loader: Any) -> Any:
    """What computes the per-row gradients of the optimizer's model, if the loop can be watched."""
    samplers, losses = alive(GradSampleHooks, DPLossFastGradientAdaptiveClipping)
    _refuse_unsupported(optimizer, loader, losses)
    trained = set(optimizer.params)
    for each in samplers:
        if getattr(each, "autograd_grad_sample_hooks", ()) and trained & set(each._module.parameters()):
            return each
    raise InputError(
        "this model's backward pass gives no per-row gradients that can be watched; "
        "use the grad_sample_mode hooks, functorch or ghost"
    )


def accountant_of(optimizer: Any) -> Any:
    """The one that `make_private` attached, if it is still there."""
    hook = optimizer.step_hook
    return inspect.getclosurevars(hook).nonlocals.get("self") if inspect.isfunction(hook) else None


def _refuse_unsupported(optimizer: Any, loader: Any, losses: Sequence[Any]) -> None:
    kinds = " ".join(kind.__name__ for kind in type(optimizer).__mro__)
    if not isinstance(optimizer, optimizers.DPOptimizer):
        raise InputError(WRONG_OBJECT.format("optimizer", type(optimizer).__name__))
    if "Distributed" in kinds or "FSDP" in kinds:
        raise InputError("distributed training cannot be watched; watch the same loop in one process")
    if "AdaClip" in kinds or any(loss.optimizer is optimizer for loss in losses):
        raise InputError("adaptive clipping cannot be watched: it spends privacy outside the gradients")
    if getattr(optimizer, "watched_by_leakgrid", False):
        raise InputError("this optimizer is watched already; use the watcher that you have")
    if not isinstance(loader, DataLoader):
        raise InputError(WRONG_OBJECT.format("loader", type(loader).__name__))
    if isinstance(loader.dataset, IterableDataset) or not hasattr(loader.batch_sampler, "__dict__"):
        raise InputError("the loader has no batch sampler, so its batches cannot be checked")
    if not optimizer.max_grad_norm > 0:
        raise InputError(f"max_grad_norm must be above 0, not {optimizer.max_grad_norm}")
    if sum(parameter.numel() - 1 for parameter in optimizer.params) < FEWEST_VALUES:
        raise InputError("the model has too few trainable weights for its noise to be measured")
    if any(parameter.dtype == torch.float16 for parameter in optimizer.params):
        raise InputError("float16 weights cannot hold a canary; watch the loop with float32 weights")
