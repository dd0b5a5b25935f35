"""Our own DP-SGD under the audit of `leakgrid.watch`. It has no Opacus optimizer, so it is hooked here."""

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from leakgrid.benchmark.watch import audit_trace
from leakgrid.core.data import Rows
from leakgrid.defenses.dp_sgd import DpSgd, clipping, defense
from leakgrid.defenses.dp_sgd.clipping import ClippedSum
from leakgrid.defenses.dp_sgd.row_gradients import Dense
from leakgrid.targets.trained.classifiers import Soft
from leakgrid.targets.watched.recorder import CANARY_CLIPS, Declared, Recorder
from leakgrid.utils.noise import Noise
from tests.trained import job

ROWS, DEFENSE = 2000, DpSgd(epsilon=2, clip=0.7, batch_size=100, epochs=5)


def planted(clipped_sum, batch, canary, count):
    """The canaries take the place of the rows' gradients, before they are clipped."""
    marks = (torch.arange(len(batch)) < count).float()

    def gradients(network, parameters, rows):
        return {n: Dense.of(rows.labels.view(-1, *[1] * part.ndim) * part) for n, part in enumerate(canary)}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(clipping, "row_gradients", gradients)
        return clipped_sum(Rows(batch.inputs, marks))


class Watching:
    """Stands in for the clipping, and passes each batch on to it."""

    def __init__(self, clipping, declared):
        self.clipping, self.declared, self.parameters = clipping, declared, clipping.parameters
        self.recorder = Recorder(self.parameters, range(ROWS))
        clipping._rows_at_once()

    def __call__(self, batch):
        list(self.recorder.draws.through([(batch.inputs[:, 0, 0, 0, 0] * ROWS).round().long().tolist()]))
        self.step = self.recorder.begin(self.declared, self.parameters)
        count = self.step.take(len(batch))
        if self.step.kind is None:
            return self.clipping(batch)
        canary = self.recorder.canary(CANARY_CLIPS * self.declared.clip, self.parameters)
        return planted(self.clipping, batch, canary, count)

    def before_update(self, *_):
        self.recorder.finish(self.step, self.declared, [parameter.grad for parameter in self.parameters])


@pytest.fixture
def audit(digits, tmp_path, monkeypatch, unreported):
    def run(real_clip=DEFENSE.clip):
        inputs = digits.private.inputs[:ROWS].clone()
        inputs[:, 0, 0, 0] = torch.arange(ROWS) / ROWS  # A blank corner tells which row it is.
        task, made = job(Soft, rows=Rows(inputs, digits.private.labels[:ROWS])), []
        noise, rows = DEFENSE.mechanism(ROWS, task.recipe).noise_multiplier, DEFENSE.batch_size

        def clipped_sum(network, clip, like):
            made.append(Watching(ClippedSum(network, real_clip, like), Declared(noise, DEFENSE.clip, rows)))
            return made[0]

        monkeypatch.setattr(defense, "ClippedSum", clipped_sum)
        with register_optimizer_step_pre_hook(lambda *_: made[0].before_update()):
            claim = DEFENSE.train(task).guarantee
        settings = {"noise_multiplier": noise, "expected_rows": rows}
        trace = made[0].recorder.trace()
        return audit_trace(trace, tmp_path, epsilon=claim.epsilon, delta=claim.delta, **settings)

    return run


def test_dp_sgd_keeps_its_claim(audit):
    results = audit()
    assert (results.attrs["verdict"], results.reason[0]) == ("pass", None)
    assert results.epsilon_estimate[0] == pytest.approx(2, rel=0.05)


def test_it_would_fail_with_less_noise(audit, monkeypatch):
    gaussian = Noise.gaussian
    monkeypatch.setattr(Noise, "gaussian", lambda self, *shape: 0.8 * gaussian(self, *shape))
    assert audit().wrong[0] == "noise"


def test_it_would_fail_without_clipping(audit):
    assert audit(real_clip=1e9).wrong[0] == "clipping"
