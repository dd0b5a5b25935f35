"""Work out, for each step, the sum that clipping its real rows gives, and plant a trial's canaries."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from opacus.grad_sample.functorch import ft_compute_per_sample_gradient
from opacus.layers.dp_rnn import RNNLinear
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from leakgrid.core.trace import NOT_FINITE
from leakgrid.targets.watched.recorder import CANARY_CLIPS, LARGEST_CLIP, Recorder, Step

VALUES_AT_ONCE = 2**24
OTHER_SUM = "the sum that got the noise is not what clipping each row by itself gives"


class Observed(Tensor):
    """Per-row gradients or norms, which note it when the loop's own code reads them."""

    reads: set[bool]

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for each in tree_leaves(args):
            if isinstance(each, cls):
                each.reads.add(True)
        with unobserved():
            return func(*args, **(kwargs or {}))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.as_subclass(Tensor).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.clone()


unobserved = torch._C.DisableTorchFunctionSubclass


class Clipping:
    """The passes of a step wait until the loop adds them to its sum. Those that it drops do not count."""

    method: str
    """The optimizer's method that adds them."""

    def __init__(self, optimizer: Any, sampler: Any, recorder: Recorder) -> None:
        self._optimizer, self._sampler, self._recorder = optimizer, sampler, recorder
        self.reads: set[bool] = set()
        self.start(Step(None, []))

    def start(self, step: Step) -> None:
        self.step, self._waiting = step, list[Any]()
        self._expected: list[Tensor] | None = None
        self._rounding = 0.0

    def after_backward(self) -> None:
        raise NotImplementedError

    def before_adding(self) -> None:
        """Just before the loop's method runs."""

    def add(self, method: Callable[[], Any] | None = None) -> None:
        """Add the waiting passes to the expected sum, as the loop's `method` just did to its own."""
        raise NotImplementedError

    def sums(self) -> list[Tensor] | None:
        found: list[Any] = [getattr(p, "summed_grad", None) for p in self.step.parameters]
        return None if any(each is None for each in found) else found

    def is_expected(self, sums: Sequence[Tensor] | None) -> bool:
        return sums is not None and self._expected is not None and self._close(sums, self._expected)

    def _close(self, found: Sequence[Tensor], expected: Sequence[Tensor], reach: float = 1.0) -> bool:
        """To within a hundredth of one row, and rounding."""
        bound, rows = reach * (self.step.bound or 0), sum(part.rows for part in self.step.parts)
        rounding = max(self._rounding, 1e-5, torch.finfo(expected[0].dtype).eps)
        allowed = 0.01 * bound + rounding * (length(expected) + bound * rows**0.5)
        return length([a.reshape(b.shape) - b for a, b in zip(found, expected, strict=True)]) <= allowed

    def _take(self, norms: Tensor, *, continues: bool) -> int:
        step = self.step
        if not continues:
            del step.parts[len(step.parts) - len(self._waiting) :]
            self._waiting.clear()
            if self.sums() is None:
                step.parts, self._expected = [], None
        if not norms.isfinite().all():
            why = "a missing value or a float16 overflow then shows, also if a GradScaler skips the step"
            self._recorder.cannot_verify("steps", f"{NOT_FINITE}: {why}")
        step.largest = max([step.largest, *norms.nan_to_num(0).tolist()])
        fed, self._recorder.copies.fed = self._recorder.copies.fed, None
        if fed is None:
            why = "a pass did not call the model itself, so its rows were not seen"
            self._recorder.cannot_verify("clipping", why)
        return step.take(len(norms), fed or ())

    def _plus(self, more: Sequence[Tensor]) -> list[Tensor]:
        return [a + b for a, b in zip(self._expected, more, strict=True)] if self._expected else [*more]

    def _observed(self, tensor: Tensor) -> Tensor:
        observed = tensor.as_subclass(Observed)
        observed.reads = self.reads
        return observed

    def _canary(self, clips: float) -> list[Tensor]:
        unit = min(float(self._optimizer.max_grad_norm), LARGEST_CLIP)
        return self._recorder.canary(clips * unit, self.step.parameters)


class RowClipping(Clipping):
    """Opacus keeps each row's gradient, and the optimizer clips them."""

    method = "clip_and_accumulate"
    _probed = False

    def after_backward(self) -> None:
        parameters = self.step.parameters
        found: list[Any] = [getattr(parameter, "grad_sample", None) for parameter in parameters]
        samples = [each[-1] if isinstance(each, list) else each for each in found]
        if not self._sampler.hooks_enabled or any(type(each) is not Tensor for each in samples):
            return
        norms = _norms(samples)
        count, rows = self._take(norms.norm(dim=0), continues=isinstance(found[0], list)), len(samples[0])
        if self.step.kind is not None:
            # In the weights' own type, since under autocast the rows' is too narrow for a canary.
            samples = [each.to(p.dtype) for each, p in zip(samples, parameters, strict=True)]
            divisor = max(rows, 1) if self._sampler.loss_reduction == "mean" else 1
            for parameter, sample, part in zip(parameters, samples, self._canary(CANARY_CLIPS), strict=True):
                sample[count:], sample[:count] = 0, part
                # The plain gradient too, for a loop that goes round the clipping.
                parameter.grad = part * count / divisor
            norms = _norms(samples)
        self._waiting.append(norms)
        for parameter, each, sample in zip(parameters, found, map(self._observed, samples), strict=True):
            vars(parameter)["grad_sample"] = [*each[:-1], sample] if isinstance(each, list) else sample

    def before_adding(self) -> None:
        """Clip as Opacus does, before the loop's own code can change the rows in place."""
        found: list[Any] = [getattr(parameter, "grad_sample", None) for parameter in self.step.parameters]
        self._rows: list[Tensor] = []
        if not self._waiting or any(each is None for each in found):
            return
        rows = [torch.cat(each) if isinstance(each, list) else each for each in found]
        norms, before = _norms(rows), torch.cat(self._waiting, 1)
        self._waiting.clear()
        loss_scale = (before.sum() / norms.sum()).nan_to_num(1).log2().round().exp2()
        if norms.shape != before.shape or not (norms * loss_scale).allclose(before, 1e-2, 1e-4, True):
            why = "the per-row gradients were changed before clipping, so one row may affect another's"
            self._recorder.cannot_verify("clipping", why)
        # Under autocast, Opacus finds the norms in the narrower type.
        narrow = torch.stack([_flat(each).norm(dim=1).to(norms.device) for each in rows], 1)
        if limits := getattr(self._optimizer, "max_grad_norms", None):
            limits = [float(limit) for limit in limits[: len(rows)]]
            factors = [limit / (each + 1e-6) for limit, each in zip(limits, narrow.T, strict=True)]
        else:
            limits = [float(self._optimizer.max_grad_norm)]
            factors = [limits[0] / (narrow.norm(dim=1) + 1e-6)] * len(rows)
        self.step.bound = max(self.step.bound or 0, sum(limit**2 for limit in limits) ** 0.5)
        self._clipped = [
            torch.einsum("i,i...", factor.clamp(max=1).to(p), each.to(p))
            for factor, each, p in zip(factors, rows, self.step.parameters, strict=True)
        ]
        self._rows = rows

    def add(self, method: Callable[[], Any] | None = None) -> None:
        if method is None:
            self.before_adding()
        rows, self._rows = self._rows, []
        if not rows:
            return
        expected, sums = self._plus(self._clipped), self.sums()
        settled = "clipping" in self._recorder.faults or not length(expected) < torch.inf
        if method and sums and not settled and not self._close(sums, expected):
            expected = self._by_the_loops_rule(method, rows, sums)
        self._expected = expected

    def _by_the_loops_rule(
        self, method: Callable[[], Any], rows: list[Tensor], sums: list[Tensor]
    ) -> list[Tensor]:
        """Any rule of clipping is sound if each row's term is short, and depends on that row alone."""
        step, total, longest = self.step, [torch.zeros_like(each) for each in sums], 0.0
        for row in range(len(rows[0])):
            term = self._alone(method, [each[row] for each in rows])
            total, longest = [a + b for a, b in zip(total, term, strict=True)], max(longest, length(term))
        assert step.bound
        reach, total = longest / step.bound, self._plus(total)
        if not self._close(sums, total, reach):
            self._recorder.fault("clipping", OTHER_SUM)
            return total
        if step.kind is not None:
            step.canary_reach = reach or step.canary_reach
            return total
        if not self._probed:  # A row may put all its gradient in one parameter.
            self._probed, canary = True, self._canary(CANARY_CLIPS)
            for only in canary:
                term = self._alone(method, [part * (part is only) for part in canary])
                reach = max(reach, length(term) / step.bound)
        step.row_reach = max(step.row_reach, reach / (1 + 4 * torch.finfo(rows[0].dtype).eps))
        return total

    def _alone(self, method: Callable[[], Any], row: list[Tensor]) -> list[Tensor]:
        held = [vars(parameter) for parameter in self.step.parameters]
        kept = [each.copy() for each in held]
        try:
            for each, part in zip(held, row, strict=True):
                each.update(grad_sample=part[None].clone(), summed_grad=None)
            method()
            return [each["summed_grad"] for each in held]
        finally:
            for each, before in zip(held, kept, strict=True):
                each.update(before)


class GhostClipping(Clipping):
    """One pass finds the rows' norms, and a second is weighted. The rows' gradients are worked out here."""

    method = "accumulate"

    def __init__(self, optimizer: Any, sampler: Any, recorder: Recorder) -> None:
        super().__init__(optimizer, sampler, recorder)
        self._layers: list[tuple[nn.Module, list[Tensor], Tensor]] = []

    def during_backward(self, layer: nn.Module, activations: list[Tensor], backprops: Tensor) -> None:
        if self._sampler.hooks_enabled:
            dim = 0 if self._sampler.batch_first or type(layer) is RNNLinear else 1
            moved = [each.movedim(dim, 0) for each in activations]
            self._layers.append((layer, moved, backprops.detach().movedim(dim, 0)))

    def after_backward(self) -> None:
        if self._sampler.hooks_enabled:
            self._after_first_pass()
        elif self._waiting:
            self._after_second_pass()

    def _after_first_pass(self) -> None:
        step, sampler, (layers, self._layers) = self.step, self._sampler, (self._layers, [])
        factors, bound = sampler.get_clipping_coef(), float(sampler.max_grad_norm)
        total, norms = [torch.zeros_like(p) for p in step.parameters], [torch.zeros(0)]
        for first, rows in self._rows(layers, len(factors)):
            norms.append(_norms(rows).norm(dim=0))
            for each, part in zip(total, rows, strict=True):
                each += torch.einsum("i,i...", factors[first : first + len(part)].to(part), part)
        true, factors = torch.cat(norms), factors.cpu().float()
        self._take(true, continues=False)
        self._waiting.append(total)
        self._rounding = 2 * max(torch.finfo(backprops.dtype).eps for *_, backprops in layers)
        step.bound = max(step.bound or 0, bound)
        reach = (factors * true).nan_to_num(0) / (bound * (1 + 2 * self._rounding))
        step.row_reach = max([step.row_reach, *reach.tolist()])
        own = [p._norm_sample.cpu().float() for p in sampler._module.parameters() if p.requires_grad]
        usual = (bound / (torch.stack(own).norm(dim=0) + 1e-6)).clamp(max=1)
        if not factors.allclose(usual, 0.01 + self._rounding, equal_nan=True):
            why = "the rows are not weighted by their own norms, as when a frozen layer keeps its last norms"
            self._recorder.cannot_verify("clipping", why)

    def _rows(self, layers: list[Any], count: int) -> Iterator[tuple[int, list[Tensor]]]:
        """A few at a time, since ghost clipping is for models whose rows' gradients do not fit."""
        parameters, sampler, dtype = self.step.parameters, self._sampler, self.step.parameters[0].dtype
        size = max(1, VALUES_AT_ONCE // sum(p.numel() for p in parameters))
        scale = count if sampler.loss_reduction == "mean" else 1
        for first in range(0, count, size):
            rows = {p: p.new_zeros(min(size, count - first), *p.shape) for p in parameters}
            for layer, activations, backprops in layers:
                if first < len(backprops):
                    rule = sampler.GRAD_SAMPLERS.get(type(layer), ft_compute_per_sample_gradient)
                    some = [each[first : first + size] for each in (*activations, backprops)]
                    some = [each.to(dtype) if each.is_floating_point() else each for each in some]
                    for parameter, part in rule(layer, some[:-1], scale * some[-1]).items():
                        if isinstance(layer, nn.Embedding) and layer.padding_idx is not None:
                            part[:, layer.padding_idx] = 0  # Torch gives it no gradient, and Opacus does.
                        if parameter in rows:
                            rows[parameter][: len(part)] += part
            yield first, [*rows.values()]

    def _after_second_pass(self) -> None:
        step, sampler = self.step, self._sampler
        gradients: list[Any] = [parameter.grad for parameter in step.parameters]
        if length(self._waiting[0]) < torch.inf and not self._close(gradients, self._waiting[0]):
            why = "as when a weight is also used outside its layer, or in a penalty"
            self._recorder.fault("clipping", f"{OTHER_SUM}, {why}")
        if step.kind is not None:
            self._waiting[0] = self._canary(step.parts[-1].canaries)
            for gradient, part in zip(gradients, self._waiting[0], strict=True):
                gradient.copy_(part)
        sampler.per_sample_gradient_norms = self._observed(sampler.per_sample_gradient_norms)
        for parameter in step.parameters:
            vars(parameter)["_norm_sample"] = self._observed(vars(parameter)["_norm_sample"])

    def add(self, method: Callable[[], Any] | None = None) -> None:
        if self._waiting:
            self._expected = self._plus(self._waiting.pop())


def length(tensors: Sequence[Tensor]) -> float:
    return sum(float(torch.linalg.vector_norm(each.float())) ** 2 for each in tensors) ** 0.5


def _flat(rows: Tensor) -> Tensor:
    return rows.flatten(1) if rows.ndim > 1 else rows[:, None]


def _norms(samples: Sequence[Tensor]) -> Tensor:
    """By parameter and row."""
    return torch.stack([_flat(each).float().norm(dim=1).cpu() for each in samples])
