"""Whether a model or its loss mixes the rows of a batch, so that clipping no longer bounds a row's effect."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from leakgrid.targets.watched.recorder import Recorder


class Mixing:
    """Each forward pass is run again with the same random draws, and with half of its rows replaced."""

    def __init__(self, sampler: Any, recorder: Recorder) -> None:
        self._sampler, self._recorder, self._dim = sampler, recorder, 0 if sampler.batch_first else 1
        self._random, self._shared = np.random.default_rng(0), set[int]()
        self._cannot_verify = partial(recorder.cannot_verify, "clipping")
        self._output: Tensor | None = None
        self.last_layer: Any = None
        """Its output stands in for that of a model that returns only its loss."""

    def _is_training(self, model: nn.Module) -> bool:
        wanted = torch.is_grad_enabled() and self._sampler.hooks_enabled and not in_backward()
        return wanted and any(layer.training for layer in model.modules())

    def before_forward(self, model: nn.Module, *inputs: Any) -> None:
        if self._is_training(model):
            self._inputs = tree_flatten(tree_map_only(Tensor, lambda each: each.detach().clone(), inputs))
            self._rewind = _random_state(next(model.parameters()).device)

    def after_forward(self, model: nn.Module, _: Any, output: Any) -> bool:
        """Gives whether the loss is still to be tried."""
        if not self._is_training(model):
            return False
        batch, self._output = self._batch(), None
        self._recorder.copies.feed([each.movedim(self._dim, 0) for each in batch.values()])
        rows = next((each.shape[self._dim] for each in batch.values()), 0)
        if rows < 2 or "clipping" in self._recorder.faults | self._recorder.unverified:
            return False
        kept, real = np.sort(self._random.permutation(rows)[: rows // 2]), self._outputs(output, rows)

        def differs(order: np.ndarray) -> bool:
            leaves, structure = self._inputs
            leaves = [
                each.movedim(self._dim, 0)[order].movedim(0, self._dim) if place in batch else each
                for place, each in enumerate(leaves)
            ]
            arguments, keywords = tree_unflatten(leaves, structure)
            with self._unrecorded():
                self._rewind()
                again = self._outputs(model.forward(*arguments, **keywords), rows)
            return not all(map(partial(_agree, kept, rows), real, again))

        if not real:
            self._cannot_verify("no output has one entry for each row, so rows may be mixed")
        # A neighbour takes each place, so that a batch that is sorted by length stays so.
        elif not differs(kept[kept.searchsorted(np.arange(rows)).clip(max=len(kept) - 1)]):
            self._output = next((each for each in real if each.shape[self._dim :][:1] == (rows,)), None)
        elif differs(np.arange(rows)):
            why = "the model gives other outputs when it is run again, so it may mix rows"
            self._cannot_verify(f"{why}; let it keep no state, and draw from torch's generator")
        else:
            why = "one row's output depended on the others, as under mixup or a BatchNorm in training mode"
            self._recorder.fault("clipping", why)
        return self._output is not None

    def before_backward(self, loss: Any) -> None:
        """The loss's gradient at half of the rows' outputs must not move with the other half."""
        output, self._output = self._output, None
        if output is None or not isinstance(loss, Tensor) or not loss.requires_grad:
            return
        with self._unrecorded(), torch.enable_grad():
            (slope,) = torch.autograd.grad(loss.sum(), output, create_graph=True, allow_unused=True)
            if slope is None or not slope.requires_grad:
                return
            slope = slope.movedim(self._dim, 0)
            half = self._random.permutation(len(slope)) % 2 == 0
            total = (slope[half] * torch.randn_like(slope[half])).sum()
            try:
                (moved,) = torch.autograd.grad(total, output, retain_graph=True, materialize_grads=True)
            except RuntimeError as error:
                if "_loss_backward" not in str(error):  # Torch's own losses, such as CTC, go row by row.
                    self._cannot_verify(f"the loss may mix rows, and cannot be tried: {error}")
                return
        if moved.movedim(self._dim, 0)[~half].abs().max() > 1e-3 * moved.abs().max():
            why = "one row's loss depended on the others, as a contrastive or a ranking loss does"
            self._recorder.fault("clipping", why)

    def _batch(self) -> dict[int, Tensor]:
        """By place, the inputs with an entry for each row. Shared masks or positions may be as long."""
        leaves = enumerate(self._inputs[0])
        found = {i: each for i, each in leaves if isinstance(each, Tensor) and each.ndim > self._dim}
        rows = next((each.shape[self._dim] for each in found.values()), 0)
        self._shared |= {i for i, each in found.items() if each.shape[self._dim] != rows}
        shared = self._shared | {i for i in [*found][1:] if _is_mask_or_positions(found[i], rows)}
        return {i: each for i, each in found.items() if i not in shared}

    def _outputs(self, output: Any, rows: int) -> list[Tensor]:
        found = [each for each in tree_leaves(output) if isinstance(each, Tensor) and each.requires_grad]
        last = [each for each in [self.last_layer] if each is not None and rows in each.shape]
        return [each for each in found if rows in each.shape] or last

    @contextmanager
    def _unrecorded(self) -> Iterator[None]:
        """Opacus does not see what runs here, and the loop's random draws go on where they were."""
        rewind = _random_state(next(self._sampler._module.parameters()).device)
        enabled, self._sampler.hooks_enabled = self._sampler.hooks_enabled, False
        try:
            yield
        finally:
            self._sampler.hooks_enabled = enabled
            rewind()


def in_backward() -> bool:
    """Opacus may run a layer again there, to find its per-row gradients."""
    return torch._C._current_graph_task_id() != -1


def _is_mask_or_positions(given: Tensor, rows: int) -> bool:
    return given.shape == (rows, rows) or (given.ndim == 1 and given.tolist() == [*range(rows)])


def _agree(kept: np.ndarray, rows: int, real: Tensor, again: Tensor) -> bool:
    """At the kept rows, along any axis that may be the batch's. Padding to the longest row may differ."""
    common = tuple(slice(min(sizes)) for sizes in zip(real.shape, again.shape, strict=True))
    a, b = (each.detach()[common].float().nan_to_num(0, 0, 0) for each in (real, again))
    close = a.isclose(b, 1e-3, 1e-6 + 1e-3 * float(a.abs().median()))
    return any(close.movedim(axis, 0)[kept].all() for axis, size in enumerate(a.shape) if size == rows)


def _random_state(device: torch.device) -> Callable[[], Any]:
    """Gives a function that puts the global generators back to where they are now."""
    states: list[tuple[Any, Any]] = [
        (random.setstate, random.getstate()),
        (np.random.set_state, np.random.get_state()),
        (torch.set_rng_state, torch.get_rng_state()),
    ]
    if device.type != "cpu":
        module = torch.get_device_module(device)
        states.append((partial(module.set_rng_state, device=device), module.get_rng_state(device)))
    return lambda: [restore(state) for restore, state in states]
