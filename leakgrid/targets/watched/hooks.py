"""Hook a recorder into an Opacus loop: at the backward pass, the sum, the noise and the weights' optimizer.

All that lies between is under test, so nothing there is replaced or trusted.
"""

import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from opacus import optimizers
from opacus.schedulers.grad_clip_scheduler import _GradClipScheduler
from opacus.utils.batch_memory_manager import BatchSplittingSampler
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase
from torch.optim.lr_scheduler import LRScheduler

from leakgrid.core.trace import NOT_FINITE
from leakgrid.targets.watched import listening
from leakgrid.targets.watched.clipping import OTHER_SUM, GhostClipping, RowClipping, length, unobserved
from leakgrid.targets.watched.listening import Hook, alive, around, extend, living, passing_to
from leakgrid.targets.watched.mixing import Mixing, in_backward
from leakgrid.targets.watched.recorder import BLANK, Declared, Recorder, Step
from leakgrid.targets.watched.weights import Weights

MAY_LEAK = "so it may depend on the rows"


class OpacusHooks:
    def __init__(self, optimizer: Any, loader: Any) -> None:
        self._optimizer, self._sampler = optimizer, listening.sampler_of(optimizer, loader)
        self._accountant, model = listening.accountant_of(optimizer), self._sampler._module
        # Only those that could be trained at make_private ever get per-row gradients.
        self.recorder = Recorder([p for p in model.parameters() if hasattr(p, "grad_sample")], loader.dataset)
        self.noise_multiplier = float(optimizer.noise_multiplier)
        self.expected_rows = float(optimizer.expected_batch_size or 0)
        """As they were before the first step."""
        ghost = isinstance(optimizer, optimizers.DPOptimizerFastGradientClipping)
        self._clipping = (GhostClipping if ghost else RowClipping)(optimizer, self._sampler, self.recorder)
        self._weights = Weights(model, optimizer.original_optimizer)
        self._mixing = Mixing(self._sampler, self.recorder)
        self._step: Step | None = None
        self._noisy: list[Tensor] | None = None
        self._queued = self._adding = False
        self._clips: list[tuple[float, float]] = []
        self._scales: list[float] = []
        self._zeroed = defaultdict[Tensor, set[int | None]](set)
        self._settings = defaultdict[tuple[str, int], list[float]](list)
        loader.collate_fn = partial(passing_to, self._hook(self.recorder.copies.load), loader.collate_fn)
        self._attach(model, loader.batch_sampler)

    def _attach(self, model: nn.Module, batches: Any) -> None:
        optimizer, inner = self._optimizer, self._optimizer.original_optimizer
        for parameter in self.recorder.places:
            trained = parameter.requires_grad
            parameter.requires_grad_().register_post_accumulate_grad_hook(self._hook(self._during_backward))
            parameter.requires_grad_(trained)
        model.register_forward_pre_hook(self._hook(self._mixing.before_forward), with_kwargs=True)
        model.register_forward_hook(self._hook(self._after_forward), prepend=True)
        for layer in model.modules():
            if any(getattr(hook, "__self__", 0) is self._sampler for hook in layer._forward_hooks.values()):
                layer.register_forward_hook(self._hook(self._after_layer))
        self._before = inner.register_step_pre_hook(self._hook(self._before_update))
        after = inner.register_step_post_hook(self._hook(lambda *_: self._weights.accept()))
        inner._optimizer_step_post_hooks.move_to_end(after.id, last=False)
        optimizer.watched_by_leakgrid = True
        methods = {self._clipping.method: self._add_rows, "add_noise": self._add_noise}
        extend(optimizer, {name: around(optimizer, name, call) for name, call in methods.items()})
        while isinstance(batches, BatchSplittingSampler):
            batches = batches.sampler
        draw = type(batches).__iter__
        extend(batches, {"__iter__": lambda each: self.recorder.draws.through(draw(each), each)})

    @cached_property
    def _others(self) -> tuple[list[Any], list[Any]]:
        """Weak references to the parameters and norm layers that lie outside the model as training starts."""
        parameters, optimizing, norms = alive(nn.Parameter, torch.optim.Optimizer, _NormBase)
        groups = (group for each in optimizing for group in vars(each).get("param_groups", ()))
        parameters += [parameter for group in groups for parameter in group["params"]]
        own = {*self._sampler._module.parameters(), *self._sampler._module.modules()}
        return [*map(weakref.ref, set(parameters) - own)], [*map(weakref.ref, set(norms) - own)]

    def _schedulers(self, kind: type) -> list[Any]:
        own = self._optimizer, self._optimizer.original_optimizer
        return [each for each in alive(kind)[0] if vars(each).get("optimizer") in own]

    @cached_property
    def _rate_schedulers(self) -> list[Any]:
        return self._schedulers(LRScheduler)

    def _hook(self, act: Callable[..., Any]) -> Hook:
        return Hook(act, self.recorder)

    def unverified(self, steps: int) -> dict[str, str]:
        """By part, what the hooks could not vouch for."""
        found = {}
        counted = sum(count for *_, count in getattr(self._accountant, "history", ()))
        if counted > steps:
            counts = f"the accountant counted {counted:,} steps, but {steps:,} were watched"
            found["steps"] = f"{counts}; watch the whole run"
        if name := self._weights.changed():
            found["weights"] = f"{name} changed after the last step, {MAY_LEAK}"
        draws = self.recorder.draws
        if why := self.recorder.copies.unexplained(draws.uses.max(), draws.copies):
            found["sampler"] = why
        if draws.skipped:
            found["sampler"] = "some batches made no step while later ones did, perhaps by their rows"
        if {BLANK} in self._zeroed.values():  # There, a gradient of zero is also the sum without its noise.
            found["noise"] = f"a parameter's noise was taken away after add_noise, {MAY_LEAK}"
        if _is_erratic(self._scales):
            found["noise"] = "the noisy sum is divided by a number that varies, as the batch's real size does"
        for (name, _), values in self._settings.items():
            if _is_erratic(values):
                part = "noise" if name == "noise_multiplier" else "weights"
                found[part] = f"the optimizer's {name} keeps going up and down, {MAY_LEAK}"
        reads = self._clipping.reads and len(set(self._clips)) > 1
        varies = reads or _is_erratic([bound for _, bound in self._clips])
        if varies and not self._schedulers(_GradClipScheduler):
            found["clipping"] = "max_grad_norm may follow the gradients: adaptive clipping cannot be watched"
        return found | self.recorder.unverified

    def _declared(self, passes: int = 1) -> Declared:
        optimizer = self._optimizer
        divisor = optimizer.expected_batch_size * passes if optimizer.loss_reduction == "mean" else 1
        return Declared(float(optimizer.noise_multiplier), float(optimizer.max_grad_norm), float(divisor))

    def _after_forward(self, *arguments: Any) -> None:
        if self._mixing.after_forward(*arguments):
            listening.before_next_backward(self._hook(self._mixing.before_backward))

    def _after_layer(self, layer: nn.Module, inputs: Sequence[Tensor], output: Any) -> None:
        output = output[0] if isinstance(output, tuple) else output
        trained = any(parameter.requires_grad for parameter in layer.parameters())
        if not (trained and output.requires_grad) or in_backward():
            return
        self._mixing.last_layer = output
        if isinstance(self._clipping, GhostClipping):
            activations = [each.detach() for each in inputs]
            output.register_hook(self._hook(partial(self._clipping.during_backward, layer, activations)))

    def _during_backward(self, _: Tensor) -> None:
        # Only at the end of the pass has every layer its per-row gradients. Torch has no public hook there.
        self._queued = True
        torch.autograd.Variable._execution_engine.queue_callback(self._hook(self._after_backward))

    @torch.no_grad()
    def _after_backward(self) -> None:
        if not self._queued:
            return
        self._queued, parameters = False, self._optimizer.params
        if any(parameter not in self.recorder.places for parameter in parameters):
            why = "a parameter was trained that make_private did not prepare, so it is in no row's norm"
            self.recorder.fault("clipping", why)
            return
        if self._step is None or set(self._step.parameters) != set(parameters):
            self._step = self.recorder.begin(self._declared(), parameters)
            self._clipping.start(self._step)
            self._optimizer.original_optimizer._optimizer_step_pre_hooks.move_to_end(self._before.id)
        if self._sampler.hooks_enabled and (self._step.kind is not None or not self._clips):
            reached = (each for each in living(self._others[0]) if _gets_gradient(each))
            self._weights.include(reached, "a parameter outside the model, which the rows' gradients reach,")
        self._clipping.after_backward()

    def _add_rows(self, method: Callable[[], Any]) -> Any:
        if self._adding or self._step is None:
            return method()
        self._adding = True
        try:
            self._hook(torch.no_grad()(self._clipping.before_adding))()
            with unobserved() if getattr(method, "__module__", "").startswith("opacus.") else nullcontext():
                result = method()
            self._hook(torch.no_grad()(self._clipping.add))(method)
            return result
        finally:
            self._adding = False

    def _add_noise(self, method: Callable[[], Any]) -> Any:
        self._hook(self._check_sum)()
        result = method()
        self._hook(self._after_noise)()
        return result

    @torch.no_grad()
    def _check_sum(self, *, before_noise: bool = True) -> None:
        if self._step is None:
            return
        self._clipping.add()
        sums, self._step.total = self._clipping.sums(), None
        if sums and self._clipping.is_expected(sums):
            self._step.total = [each.clone() for each in sums]
        elif sums and not length(sums) < torch.inf:
            self.recorder.cannot_verify("steps", NOT_FINITE)
        elif sums and before_noise:
            self.recorder.fault("clipping", OTHER_SUM)
        else:
            why = "the clipped sum could not be seen; leave it in summed_grad until add_noise is called"
            self.recorder.cannot_verify("clipping", why)

    @torch.no_grad()
    def _after_noise(self) -> None:
        if self._step is None or self._noisy is not None:
            return
        gradients: list[Any] = [parameter.grad for parameter in self._step.parameters]
        self._noisy, sums = [each.clone() for each in gradients], self._clipping.sums()
        changed = self._step.total and not self._clipping.is_expected(sums)
        # The noise may have been added in place.
        if sums and changed and None in map(_factor, gradients, sums):
            self.recorder.cannot_verify("clipping", f"add_noise changed the clipped sum, {MAY_LEAK}")

    @torch.no_grad()
    def _before_update(self, *_: Any) -> None:
        if self._noisy is None:
            self._hook(partial(self._check_sum, before_noise=False))()
        (step, self._step), (noisy, self._noisy) = (self._step, None), (self._noisy, None)
        if step is None or not step.parts:
            self.recorder.cannot_verify("steps", "a step had no backward pass that gave per-row gradients")
            step, noisy = Step(None, []), None
        self._check_weights(step)
        held = [getattr(parameter, "grad_sample", None) for parameter in step.parameters]
        passes = max((len(each) for each in held if isinstance(each, list)), default=1)
        declared = self._declared(passes)
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in step.parameters]
        measured = gradients
        if noisy and 0 < length(noisy) < torch.inf:
            factors = [_factor(a, b) for a, b in zip(gradients, noisy, strict=True)]
            if None in factors:
                self.recorder.cannot_verify("noise", f"the gradient was changed after add_noise, {MAY_LEAK}")
            else:
                for parameter, factor in zip(step.parameters, factors, strict=True):
                    if not factor:
                        self._zeroed[parameter].add(step.kind)
                kept = [each for each, factor in zip(noisy, factors, strict=True) if factor]
                self._scales.append(passes * length(gradients) / (length(kept) or 1))
                declared, measured = declared._replace(divisor=1), noisy
        self._note_settings(declared)
        self._clips.append((declared.clip, step.bound or declared.clip))
        try:
            self.recorder.finish(step, declared, measured)
        finally:
            if step.kind is not None:  # Or the canaries would steer the training.
                for gradient in gradients:
                    gradient.zero_()

    def _note_settings(self, declared: Declared) -> None:
        self._settings["noise_multiplier", 0].append(declared.noise_multiplier)
        scheduled = [rate for each in self._rate_schedulers for rate in getattr(each, "_last_lr", ())]
        for place, group in enumerate(self._optimizer.param_groups):
            for name, value in group.items():
                if isinstance(value, float | Tensor) and group.get("lr") not in scheduled:
                    self._settings[name, place].append(float(value))

    def _check_weights(self, step: Step) -> None:
        norms = (each for layer in living(self._others[1]) for each in layer.buffers())
        self._weights.include(norms, "a running statistic of a layer outside the model")
        if name := self._weights.changed() or self._weights.changed_outside():
            why = f"{name} changed outside the private optimizer's step, {MAY_LEAK}"
            self.recorder.cannot_verify("weights", why)
        held = {p for group in self._optimizer.param_groups for p in group["params"]}
        if any(p.grad is not None and p.grad.any() for p in held.difference(step.parameters)):
            why = "a parameter was updated by a gradient that was not clipped"
            self.recorder.cannot_verify("weights", why)


def _factor(found: Tensor, noisy: Tensor) -> float | None:
    """What the second was multiplied by to give the first, if that is all."""
    a, b = (each.cpu().double().flatten() for each in (found, noisy))
    factor = float((a @ b / (b @ b)).nan_to_num(0))
    rounding = 1e-5 + torch.finfo(found.dtype).eps
    return factor if (a - factor * b).norm() <= rounding * a.norm() else None


def _is_erratic(values: Sequence[float]) -> bool:
    """A schedule seldom turns. What follows the rows goes up and down all the time."""
    changes = np.diff(values)
    signs = np.sign(changes[np.abs(changes) > 1e-3 * np.abs(values[1:])])
    return bool(np.count_nonzero(np.diff(signs)) > max(2, len(values) / 10))


def _gets_gradient(parameter: Tensor) -> bool:
    """In the backward pass that is running."""
    if not parameter.requires_grad or parameter.grad is None:
        return False
    return torch._C._will_engine_execute_node(torch.autograd.graph.get_gradient_edge(parameter).node)
