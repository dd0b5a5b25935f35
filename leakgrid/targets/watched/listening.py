"""Find the objects of a running loop and listen to them, without changing what they do."""

import gc
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from leakgrid.targets.watched.clipping import unobserved
from leakgrid.targets.watched.recorder import Recorder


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
