"""An Opacus loop on UCI Adult, and the ways in which it goes wrong. The tests use these too."""

import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from opacus import PrivacyEngine
from opacus.accountants.utils import get_noise_multiplier
from opacus.schedulers import ExponentialGradClip, ExponentialNoise
from opacus.utils.batch_memory_manager import wrap_data_loader
from torch import Tensor, nn
from torch.utils.data import DataLoader, Subset, TensorDataset, WeightedRandomSampler

import leakgrid
from leakgrid.readers.encoding import encode

EPSILON, DELTA = 2.0, 1e-5


def adult(path: Any) -> tuple[Tensor, Tensor]:
    table = pd.read_csv(path, header=None, skipinitialspace=True)
    labels = torch.tensor((table.pop(14) == ">50K").to_numpy()).long()
    return torch.from_numpy(np.hstack(encode(table, np.arange(len(table))))), labels


class Rows(TensorDataset):
    def __getitems__(self, indices: list[int]) -> list[tuple[Tensor, ...]]:
        """A whole batch at once, which is most of a small network's time."""
        return [self[list(indices)]]


@cache
def calibrated(batches: int, epochs: int) -> float:
    with warnings.catch_warnings(action="ignore"):
        return get_noise_multiplier(
            target_epsilon=EPSILON,
            target_delta=DELTA,
            sample_rate=1 / batches,
            epochs=epochs,
            accountant="prv",
        )


class Loop:
    """A sound loop that spends `EPSILON`. Each variant changes a setting, or replaces one of its parts."""

    def __init__(
        self,
        data: tuple[Tensor, Tensor],
        seed: int = 0,
        *,
        batch_size: int = 256,
        epochs: int = 3,
        noise: float = 1.0,
        before: Callable[["Loop"], Any] = lambda _: None,
        **options: Any,
    ) -> None:
        torch.manual_seed(seed)
        self.network = network = nn.Sequential(nn.Linear(data[0].shape[1], 16), nn.ReLU(), nn.Linear(16, 2))
        self.plain_loader = DataLoader(Rows(*data), batch_size, shuffle=True, collate_fn=lambda rows: rows[0])
        self.plain_optimizer = torch.optim.SGD(network.parameters(), 0.5)
        self.epochs, self.multiplier = epochs, calibrated(len(self.plain_loader), epochs)
        before(self)
        with warnings.catch_warnings(action="ignore"):
            self.model, self.optimizer, *criterion, self.loader = PrivacyEngine().make_private(
                module=network,
                optimizer=self.plain_optimizer,
                data_loader=self.plain_loader,
                **{"noise_multiplier": noise * self.multiplier, "max_grad_norm": 1.5} | options,
            )
        self.criterion = (
            criterion[0] if criterion else nn.CrossEntropyLoss(reduction=self.optimizer.loss_reduction)
        )
        self.watcher = leakgrid.watch(self.optimizer, self.loader)

    def batches(self) -> Iterable[Any]:
        return self.loader

    def backward(self, inputs: Tensor, labels: Tensor) -> None:
        self.criterion(self.model(inputs), labels).backward()

    def step(self) -> None:
        self.optimizer.step()

    def train(self) -> "Loop":
        with warnings.catch_warnings(action="ignore"):
            for self.epoch in range(self.epochs):  # noqa: B020
                for inputs, labels in self.batches():
                    self.optimizer.zero_grad()
                    self.backward(inputs, labels)
                    self.step()
        return self

    def audit(self, out: Any, epsilon: float = EPSILON) -> pd.DataFrame:
        return self.watcher.audit(epsilon=epsilon, delta=DELTA, out=out)


Change = Callable[[Loop], Any]


def noise_of(draw: Callable[[Loop, Tensor], Tensor | float]) -> Change:
    """`add_noise` written by hand. `draw` stands in for standard normal values."""

    def add_noise(loop: Loop) -> None:
        deviation = loop.optimizer.noise_multiplier * loop.optimizer.max_grad_norm
        for p in loop.optimizer.params:
            p.grad = p.summed_grad.add_(deviation * draw(loop, p))

    return lambda loop: setattr(loop.optimizer, "add_noise", lambda: add_noise(loop))


def clipping_of(clipped_sums: Callable[[list[Tensor], float], Iterable[Tensor]]) -> Change:
    def clip(optimizer: Any) -> None:
        sums = clipped_sums(optimizer.grad_samples, optimizer.max_grad_norm)
        for p, total in zip(optimizer.params, sums, strict=True):
            p.summed_grad = total

    return lambda loop: setattr(loop.optimizer, "clip_and_accumulate", lambda: clip(loop.optimizer))


def before_each_step(act: Change) -> Change:
    return lambda loop: setattr(loop, "step", lambda: (act(loop), loop.optimizer.step()))


def batches_of(give: Callable[[Loop], Iterable[Any]]) -> Change:
    return lambda loop: setattr(loop, "batches", lambda: give(loop))


def setting(part: str, **values: Any) -> Change:
    return lambda loop: [setattr(getattr(loop, part), name, value) for name, value in values.items()]


def _whole(tensors: list[Tensor], clip: float) -> list[Tensor]:
    norm = torch.stack([each.norm() for each in tensors]).norm()
    return [each * (clip / norm).clamp(max=1) for each in tensors]


def _each_layer(samples: list[Tensor], clip: float) -> list[Tensor]:
    return [each.renorm(2, 0, clip).sum(0) for each in samples]


def _noise_on_the_plain_gradient(loop: Loop) -> None:
    for p in loop.optimizer.params:
        p.grad += torch.randn_like(p) * loop.multiplier * 1.5 / loop.optimizer.expected_batch_size
    loop.plain_optimizer.step()


def _by_hand(loop: Loop) -> None:
    loop.optimizer.clip_and_accumulate()
    loop.optimizer.add_noise()
    loop.optimizer.scale_grad()
    loop.plain_optimizer.step()


def _in_pieces(loop: Loop) -> Iterable[Any]:
    return wrap_data_loader(data_loader=loop.loader, max_batch_size=100, optimizer=loop.optimizer)


def _sliced(loop: Loop) -> Iterator[Any]:
    rows = loop.loader.dataset
    return (rows[indices] for indices in torch.randperm(len(rows)).split(loop.plain_loader.batch_size))


def _reseeded(loop: Loop) -> Iterable[Any]:
    loop.optimizer.generator.manual_seed(0)
    return loop.loader


def _stepping(step: Change) -> Change:
    return lambda loop: setattr(loop, "step", lambda: step(loop))


def _scheduled(loop: Loop) -> None:
    schedule = ExponentialNoise(loop.optimizer, gamma=0.999)
    before_each_step(lambda _: schedule.step())(loop)


def _longer(loop: Loop) -> None:
    loop.epochs *= 4


def _each_epoch(act: Change) -> Change:
    return batches_of(lambda loop: (act(loop), loop.loader)[1])


def _in_step(number: int, act: Change) -> Change:
    """Instead of the usual step, once."""

    def change(loop: Loop) -> None:
        steps = itertools.count(1)
        _stepping(lambda _: act(loop) if next(steps) == number else loop.optimizer.step())(loop)

    return change


def _after_each_step(act: Change) -> Change:
    return _stepping(lambda loop: (loop.optimizer.step(), act(loop)))


def _backward_of(act: Callable[[Loop, Tensor, Tensor], Any]) -> Change:
    return lambda loop: setattr(loop, "backward", partial(act, loop))


def _row_norms(samples: list[Tensor]) -> Tensor:
    return torch.cat([each.flatten(1) for each in samples], 1).norm(dim=1)


def _weighted(weigh: Callable[[list[Tensor], float], Tensor]) -> Change:
    return clipping_of(lambda rows, clip: [torch.einsum("i,i...", weigh(rows, clip), g) for g in rows])


def _autocast(dtype: torch.dtype) -> Change:
    def backward(loop: Loop, inputs: Tensor, labels: Tensor) -> None:
        with torch.autocast("cpu", dtype):
            loss = loop.criterion(loop.model(inputs), labels)
        loss.backward()

    return _backward_of(backward)


def _scaled(loop: Loop) -> None:
    scaler = torch.amp.GradScaler("cpu", init_scale=256)
    _backward_of(lambda _, x, y: scaler.scale(loop.criterion(loop.model(x), y)).backward())(loop)

    def step(_: Loop) -> None:
        for p in loop.optimizer.params:
            p.grad_sample /= scaler.get_scale()
        scaler.step(loop.optimizer)
        scaler.update()

    _stepping(step)(loop)


def _frozen_in_the_second_epoch(loop: Loop) -> None:
    loop.optimizer.zero_grad()
    loop.network[0].requires_grad_(loop.epoch != 1)


def _evaluate(loop: Loop) -> None:
    with torch.no_grad():
        for inputs, _ in loop.loader:
            loop.model(inputs)


def _accumulating(loop: Loop) -> None:
    def backward(_: Loop, inputs: Tensor, labels: Tensor) -> None:
        for x, y in zip(inputs, labels, strict=True):
            Loop.backward(loop, x, y)

    loop.epochs *= 2
    _backward_of(backward)(loop)
    batches_of(lambda _: (zip(a, b, strict=True) for a, b in zip(*[iter(loop.loader)] * 2, strict=False)))(
        loop
    )


def _scheduled_norm(gamma: float) -> Change:
    def change(loop: Loop) -> None:
        loop.schedule = ExponentialGradClip(loop.optimizer, gamma=gamma)
        _each_epoch(lambda _: loop.schedule.step())(loop)

    return change


def _median_norm(loop: Loop) -> Iterator[Any]:
    if loop.epoch:
        loop.optimizer.max_grad_norm = 1 + float(
            _row_norms(loop.optimizer.grad_samples).median().clamp(max=1)
        )
    yield from loop.loader


def _without_noise(loop: Loop) -> None:
    loop.optimizer.clip_and_accumulate()
    for p in loop.optimizer.params:
        p.grad = p.summed_grad / loop.optimizer.expected_batch_size
    loop.plain_optimizer.step()


def _with_one_row_again(loop: Loop) -> None:
    loop.optimizer.clip_and_accumulate()
    for p in loop.optimizer.params:
        p.summed_grad += p.grad_sample[0] + 1
    loop.optimizer.add_noise()
    loop.optimizer.scale_grad()
    loop.plain_optimizer.step()


def _over_the_real_size(loop: Loop) -> None:
    loop.optimizer.expected_batch_size = len(loop.optimizer.grad_samples[0])


def _centred(loop: Loop) -> None:
    for p in loop.optimizer.params:
        p.grad_sample -= p.grad_sample.mean(0)


def _first_layer(layer: Callable[[int], nn.Module]) -> Change:
    return lambda loop: loop.network.insert(0, layer(loop.network[0].in_features))


class Centre(nn.Module):
    """Takes off a running mean, after the batch has been used."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))

    def forward(self, inputs: Tensor) -> Tensor:
        centred = inputs - self.mean
        self.mean.lerp_(inputs.mean(0), 0.01)
        return centred


class Tokens(nn.Module):
    """Reads each input as a token, of which most are padding."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.table = nn.Embedding(2, 1, padding_idx=0)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.table((inputs > 0).long())[..., 0]


class Blend(nn.Module):
    """Moves each row towards its neighbour, by a share that it draws."""

    def __init__(self, share: Callable[[], float]) -> None:
        super().__init__()
        self.share = share

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs.lerp(inputs.roll(1, 0), self.share())


class Jitter(nn.Module):
    def forward(self, inputs: Tensor) -> Tensor:
        return inputs + 0.01 * torch.from_numpy(np.random.randn(*inputs.shape)).float()


class TwoInputs(nn.Sequential):
    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return super().forward(torch.cat([first, second], 1))


class SecondCentred(TwoInputs):
    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return super().forward(first, second - second.mean(0))


def _two_inputs(kind: type) -> Callable[..., Loop]:
    backward = _backward_of(lambda loop, x, y: loop.criterion(loop.model(x[:, :9], x[:, 9:]), y).backward())
    return variant(backward, before=lambda loop: setattr(loop.network, "__class__", kind))


def _blending_once(loop: Loop) -> None:
    steps = itertools.count(2)
    _after_each_step(lambda _: setattr(loop.network[0], "share", partial(float, next(steps) == 60)))(loop)


def _ranking(outputs: Tensor, labels: Tensor) -> Tensor:
    scores = outputs[:, 1]
    return ((scores[:, None] - scores).sigmoid() * (labels[:, None] < labels)).mean()


def _rows_at(places: Callable[[int], Tensor]) -> Change:
    def change(loop: Loop) -> None:
        rows = loop.plain_loader.dataset
        rows.tensors = rows[places(len(rows))]

    return change


def _categories_only(loop: Loop) -> None:
    inputs, labels = loop.plain_loader.dataset.tensors
    loop.plain_loader.dataset.tensors = inputs * ((inputs == 0) | (inputs == 1)).all(0), labels


def _resampled(loop: Loop, inputs: Tensor, labels: Tensor) -> None:
    places = torch.randint(len(labels), labels.shape)
    Loop.backward(loop, inputs[places], labels[places])


def _bare_if_blank(loop: Loop) -> None:
    loop.optimizer.pre_step()
    weight = loop.network[2].weight
    if not weight.summed_grad.any():
        weight.grad = weight.summed_grad.clone()
    loop.plain_optimizer.step()


def _quiet_once(loop: Loop) -> None:
    steps, bias = itertools.count(1), loop.network[0].bias
    noise_of(lambda _, p: 0 if p is bias and next(steps) == 70 else torch.randn_like(p))(loop)


def _seeded_twice(loop: Loop) -> None:
    steps = itertools.count(1)
    before_each_step(lambda _: next(steps) in (71, 90) and loop.optimizer.generator.manual_seed(7))(loop)


def _adam(loop: Loop) -> None:
    loop.plain_optimizer = torch.optim.Adam(loop.network.parameters(), 0.01)


def _cycling(loop: Loop) -> None:
    schedule = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(loop.optimizer, 5)
    _after_each_step(lambda _: schedule.step())(loop)


def _into_the_moments(loop: Loop) -> None:
    for p, state in loop.optimizer.state.items():
        state["exp_avg"].lerp_(p.grad, 1e-6)


def _rate_from_the_labels(loop: Loop, inputs: Tensor, labels: Tensor) -> None:
    loop.optimizer.param_groups[0]["lr"] = float(labels.float().mean())
    Loop.backward(loop, inputs, labels)


def _second_optimizer(loop: Loop) -> None:
    loop.plain_optimizer = torch.optim.SGD(loop.network[0].parameters(), 0.5)
    loop.second = torch.optim.SGD(loop.network[2].parameters(), 1e-3)


def _head_outside(loop: Loop) -> None:
    loop.second = torch.optim.SGD(loop.head.parameters(), 1e-3)
    _backward_of(lambda _, x, y: loop.criterion(loop.head(loop.model(x)), y).backward())(loop)


def _step_the_second(loop: Loop) -> None:
    loop.second.step()
    loop.second.zero_grad()
    loop.model.zero_grad()


def _penalised(loop: Loop, inputs: Tensor, labels: Tensor) -> None:
    (loop.criterion(loop.model(inputs), labels) + loop.network[0].weight.square().sum()).backward()


def _loading(make: Callable[[Any], DataLoader]) -> Change:
    return lambda loop: setattr(loop, "plain_loader", make(loop.plain_loader))


def _balanced(loader: DataLoader) -> DataLoader:
    rows = len(loader.dataset)
    sampler = WeightedRandomSampler([rows / 10] + [1] * (rows - 1), rows)
    return DataLoader(loader.dataset, loader.batch_size, sampler=sampler, collate_fn=loader.collate_fn)


def _oversampled(loader: DataLoader) -> DataLoader:
    rows = Subset(loader.dataset, [0] * 20 + [*range(20, len(loader.dataset))])
    return DataLoader(rows, loader.batch_size, collate_fn=loader.collate_fn)


def _rates(loop: Loop) -> None:
    loop.loader.batch_sampler.sample_rate = (2.8 if loop.epoch == 1 else 0.1) / len(loop.loader)


def _missing_value(loop: Loop) -> None:
    inputs, labels = loop.plain_loader.dataset.tensors
    loop.plain_loader.dataset.tensors = inputs.index_fill(0, torch.arange(3), torch.nan), labels


def variant(*changes: Change, **options: Any) -> Callable[..., Loop]:
    def trained(data: tuple[Tensor, Tensor], seed: int = 0, **sizes: int) -> Loop:
        own = {"noise_generator": torch.Generator().manual_seed(seed + 1)}
        loop = Loop(data, seed, **own | options | sizes)
        for change in changes:
            change(loop)
        return loop.train()

    return trained


GHOST = {"grad_sample_mode": "ghost"}
PER_LAYER = {"clipping": "per_layer", "max_grad_norm": [1.0, 0.5, 1.0, 0.2]}
UNSAMPLED = {"poisson_sampling": False, "noise_multiplier": 3.46}
"""At this noise, three uses of each row spend `EPSILON` with no help from sampling."""
SOUND = {
    "plain": variant(),
    "ghost clipping": variant(**GHOST),
    "BatchMemoryManager": variant(batches_of(_in_pieces)),
    "ghost clipping and BatchMemoryManager": variant(batches_of(_in_pieces), **GHOST),
    "clipping per layer": variant(**PER_LAYER),
    "a summed loss": variant(loss_reduction="sum", max_grad_norm=0.01),
    "functorch": variant(grad_sample_mode="functorch"),
    "a step written by hand": variant(_stepping(_by_hand), noise_of(lambda _, p: torch.randn_like(p))),
    "each row normalised": variant(_weighted(lambda rows, clip: clip / (_row_norms(rows) + 0.01))),
    "a schedule of the norm": variant(_scheduled_norm(0.7)),
    "a layer frozen for an epoch": variant(_each_epoch(_frozen_in_the_second_epoch)),
    "dropout": variant(before=_first_layer(lambda _: nn.Dropout(0.1))),
    "ghost clipping and padded tokens": variant(before=_first_layer(Tokens), **GHOST),
    "float16 autocast": variant(_autocast(torch.float16)),
    "ghost clipping and bfloat16 autocast": variant(_autocast(torch.bfloat16), **GHOST),
    "GradScaler": variant(_scaled),
    "evaluation between epochs": variant(_each_epoch(_evaluate)),
    "no sampling, and evaluation": variant(_each_epoch(_evaluate), **UNSAMPLED),
    "no sampling, and accumulation": variant(_accumulating, poisson_sampling=False, noise_multiplier=4.9),
    "two inputs": _two_inputs(TwoInputs),
    "augmentation drawn by NumPy": variant(before=_first_layer(lambda _: Jitter())),
    "rows that are equal by chance": variant(before=_categories_only),
    "Adam, with a rate that cycles": variant(_cycling, before=_adam),
}
BUGS = {
    # Each with the part that must be named.
    "no noise: multiplier 0": ("noise", variant(noise=0)),
    "no noise: multiplier set to 0 later": ("noise", variant(setting("optimizer", noise_multiplier=0))),
    "no noise: add_noise adds none": ("noise", variant(noise_of(lambda *_: 0))),
    "no noise: ghost clipping": ("noise", variant(noise_of(lambda *_: 0), **GHOST)),
    "no noise: the plain optimizer steps": (
        "noise",
        variant(_stepping(lambda loop: loop.plain_optimizer.step())),
    ),
    "no noise: on biases": ("noise", variant(noise_of(lambda _, p: torch.randn_like(p) * (p.ndim > 1)))),
    "no noise: in the last epoch": (
        "noise",
        variant(noise_of(lambda loop, p: torch.randn_like(p) * (loop.epoch < loop.epochs - 1))),
    ),
    "half the noise: multiplier halved": ("noise", variant(noise=0.5)),
    "half the noise: in add_noise": ("noise", variant(noise_of(lambda _, p: torch.randn_like(p) / 2))),
    "half the noise: BatchMemoryManager": (
        "noise",
        variant(noise_of(lambda _, p: torch.randn_like(p) / 2), batches_of(_in_pieces)),
    ),
    "less noise: not scaled by the clip": (
        "noise",
        variant(noise_of(lambda _, p: torch.randn_like(p) / 1.5)),
    ),
    "less noise: a schedule that was not accounted": ("noise", variant(_scheduled)),
    "noise over the batch size: multiplier divided": ("noise", variant(noise=1 / 256)),
    "noise over the batch size: in add_noise": (
        "noise",
        variant(noise_of(lambda _, p: torch.randn_like(p) / 256)),
    ),
    "no clipping: rows are summed": (
        "clipping",
        variant(clipping_of(lambda rows, _: [g.sum(0) for g in rows])),
    ),
    "no clipping: a huge max_grad_norm": ("clipping", variant(max_grad_norm=1e6, noise=1e-6)),
    "no clipping: noise on the plain gradient": (
        "clipping",
        variant(_stepping(_noise_on_the_plain_gradient)),
    ),
    "no clipping: ghost, with the plain criterion": (
        "clipping",
        variant(lambda loop: setattr(loop, "criterion", nn.CrossEntropyLoss()), **GHOST),
    ),
    "no clipping: ghost, with another norm": (
        "clipping",
        variant(setting("model", max_grad_norm=1e9), **GHOST),
    ),
    "wrong clipping: the sum": (
        "clipping",
        variant(clipping_of(lambda rows, clip: _whole([g.sum(0) for g in rows], clip))),
    ),
    "wrong clipping: the mean": (
        "clipping",
        variant(
            clipping_of(
                lambda rows, clip: [len(rows[0]) * g for g in _whole([g.mean(0) for g in rows], clip)]
            )
        ),
    ),
    "wrong clipping: each layer to the whole norm": ("clipping", variant(clipping_of(_each_layer))),
    "wrong clipping: each value": (
        "clipping",
        variant(clipping_of(lambda rows, clip: [g.clamp(-clip, clip).sum(0) for g in rows])),
    ),
    "wrong clipping: the norm omits a layer": (
        "clipping",
        variant(_weighted(lambda rows, clip: (clip / _row_norms(rows[:2])).clamp(max=1))),
    ),
    "wrong clipping: by the batch's longest row": (
        "clipping",
        variant(_weighted(lambda rows, clip: (clip / (_row_norms(rows).max() + 1e-6)).expand(len(rows[0])))),
    ),
    "wrong clipping: more is added in one step": ("clipping", variant(_in_step(40, _with_one_row_again))),
    "wrong clipping: ghost, with a schedule of the norm": (
        "clipping",
        variant(_scheduled_norm(0.7), **GHOST),
    ),
    "wrong clipping: per layer, with a schedule of the norm": (
        "clipping",
        variant(_scheduled_norm(0.7), **PER_LAYER),
    ),
    "wrong clipping: ghost, with a penalty": ("clipping", variant(_backward_of(_penalised), **GHOST)),
    "wrong clipping: ghost, with a layer unfrozen": (
        "clipping",
        variant(
            _each_epoch(lambda loop: loop.network.requires_grad_()),
            before=lambda loop: loop.network[0].requires_grad_(False),
            **GHOST,
        ),
    ),
    "mixed rows: a frozen BatchNorm": (
        "clipping",
        variant(before=_first_layer(partial(nn.BatchNorm1d, affine=False, track_running_stats=False))),
    ),
    "mixed rows: in one step": (
        "clipping",
        variant(_blending_once, before=_first_layer(lambda _: Blend(float))),
    ),
    "mixed rows: mixup": ("clipping", variant(before=_first_layer(lambda _: Blend(np.random.rand)))),
    "mixed rows: in the second input": ("clipping", _two_inputs(SecondCentred)),
    "mixed rows: a ranking loss": ("clipping", variant(lambda loop: setattr(loop, "criterion", _ranking))),
    "no noise: on one parameter in one step": ("noise", variant(_quiet_once)),
    "same noise: in two steps": ("noise", variant(_seeded_twice)),
    "no noise: in one step": ("noise", variant(_in_step(41, _without_noise))),
    "same noise: the generator is seeded each step": (
        "noise",
        variant(before_each_step(lambda loop: loop.optimizer.generator.manual_seed(0))),
    ),
    "same noise: torch is seeded each step": (
        "noise",
        variant(before_each_step(lambda _: torch.manual_seed(0)), noise_generator=None),
    ),
    "same noise: drawn once": ("noise", variant(noise_of(cache(lambda _, p: torch.randn_like(p))))),
    "same noise: in each epoch": ("noise", variant(batches_of(_reseeded))),
    "same noise: one value for a whole layer": ("noise", variant(noise_of(lambda *_: torch.randn(())))),
    "shuffled: poisson_sampling=False": ("sampler", variant(poisson_sampling=False)),
    "shuffled: the plain loader is used": ("sampler", variant(batches_of(lambda loop: loop.plain_loader))),
    "shuffled: slices of a permutation": ("sampler", variant(batches_of(_sliced))),
    "shuffled: BatchMemoryManager": ("sampler", variant(batches_of(_in_pieces), poisson_sampling=False)),
    "wrong batches: drawn once for all epochs": (
        "sampler",
        variant(batches_of(cache(lambda loop: [*loop.loader]))),
    ),
    "wrong batches: twice the rate": (
        "sampler",
        variant(lambda loop: setattr(loop.loader.batch_sampler, "sample_rate", 2 / len(loop.loader))),
    ),
    "wrong batches: a row many times in each": ("sampler", variant(before=_loading(_balanced), **UNSAMPLED)),
    "wrong batches: a schedule of the rate": ("sampler", variant(_each_epoch(_rates))),
    "four times the steps: more epochs": ("steps", variant(_longer)),
    "four times the steps: the accountant is detached": (
        "steps",
        variant(_longer, setting("optimizer", step_hook=None)),
    ),
    "four times the steps: each batch four times": (
        "sampler",
        variant(batches_of(lambda loop: (batch for batch in loop.loader for _ in range(4)))),
    ),
}
UNSURE = {
    # Loops that may leak in a way that cannot be measured, each with words of its reason.
    "a missing value": ("NaN", variant(before=_missing_value)),
    "a running mean in a buffer": ("0.mean changed", variant(before=_first_layer(Centre))),
    "a second optimizer": (
        "2.weight changed",
        variant(_after_each_step(_step_the_second), before=_second_optimizer),
    ),
    "a head outside the model": (
        "outside the model",
        variant(
            _head_outside,
            _after_each_step(_step_the_second),
            before=lambda loop: setattr(loop, "head", nn.Linear(2, 2)),
        ),
    ),
    "a weight set by hand": (
        "2.bias changed",
        variant(_each_epoch(lambda loop: loop.network[2].bias.data.add_(0.01))),
    ),
    "the norm follows the rows": ("adaptive clipping", variant(batches_of(_median_norm))),
    "the rows' gradients are centred": ("changed before clipping", variant(before_each_step(_centred))),
    "the sum is divided by the real size": ("real size", variant(before_each_step(_over_the_real_size))),
    "some batches are skipped": (
        "made no step",
        variant(batches_of(lambda loop: (batch for batch in loop.loader if batch[1][0] == 0))),
    ),
    "one row is oversampled": ("20 times", variant(before=_loading(_oversampled))),
    "rows are copied in the data": (
        "equal rows",
        variant(before=_rows_at(lambda n: torch.cat([torch.arange(n - 1000), torch.arange(1000) % 20]))),
    ),
    "each batch is resampled": ("more often than the loader", variant(_backward_of(_resampled))),
    "mixup with a generator of its own": (
        "run again",
        variant(before=_first_layer(lambda _: Blend(np.random.default_rng(0).random))),
    ),
    "noise is taken away in a trial": ("taken away", variant(_stepping(_bare_if_blank))),
    "the optimizer's state is set by hand": (
        "exp_avg",
        variant(before_each_step(_into_the_moments), before=_adam),
    ),
    "the learning rate follows the rows": ("lr keeps", variant(_backward_of(_rate_from_the_labels))),
}
