"""The fact that DP-SGD's epsilon rests on: one row moves a clipped sum by at most the clip."""

import copy
import random
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn import functional

from leakgrid import InputError
from leakgrid.core.data import Rows
from leakgrid.core.defense import Job
from leakgrid.core.recipe import Recipe
from leakgrid.defenses.dp_sgd import DpSgd, defense
from leakgrid.defenses.dp_sgd.clipping import GhostClipping, RowByRow, clipped_gradients
from leakgrid.defenses.plain import Plain
from leakgrid.training.loop import row_losses
from leakgrid.utils.seeds import generator, seeded

CLIP = 0.05
INPUTS = torch.randn(400, 8, generator=generator(0))
ROWS = Rows(INPUTS, INPUTS[:, :3].argmax(1))
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


class Own(nn.Module):
    """Two layers, with the given function in place of the first."""

    def __init__(self, hidden):
        super().__init__()
        self.first, self.head, self.hidden = nn.Linear(8, 8), nn.Linear(8, 3), hidden
        self.token, self.dropout = nn.Parameter(torch.ones(8)), nn.Dropout(0.5)
        self.previous, self.calls = torch.zeros(8), 0
        nn.init.zeros_(self.head.weight)  # At first, no gradient reaches the other layers.

    def forward(self, rows):
        self.calls += 1
        return self.head(self.hidden(self, rows))


def remembers(net, rows):
    hidden = net.first(rows + net.previous)
    net.previous.add_(rows.detach().sum(0))
    return hidden


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.head = nn.GRU(4, 5, num_layers=2, dropout=0.5), nn.Linear(5, 3)

    def forward(self, rows):
        return self.head(self.gru(rows.view(-1, 2, 4).transpose(0, 1))[0][-1])


def around(*layers):
    return nn.Sequential(nn.Linear(8, 8), *layers, nn.Linear(8, 3))


def hooked():
    network = around(nn.Tanh())
    network[1].register_forward_hook(lambda layer, given, output: output + output.mean(0))
    return network


def amplified():
    network = around()
    network[0].weight.register_hook(lambda gradient: 10 * gradient)
    return network


def closure():
    network = Own(lambda net, rows: net.first(rows) + network.first(rows).tanh() * network.token)
    return network


NETWORKS = {
    "a hook on a gradient": amplified,
    "closure": closure,
    "dropout": lambda: around(nn.ReLU(), nn.Dropout(0.5)),
    "own parameter and dropout": lambda: Own(lambda net, rows: net.dropout(net.first(rows) + net.token)),
    "functional dropout": lambda: Own(lambda net, rows: functional.dropout(net.first(rows))),
    "python's randomness": lambda: Own(
        lambda net, rows: net.first(rows) * random.random() * float(rows.sum())
    ),
    "tied": lambda: Own(lambda net, rows: net.first(rows).tanh() @ net.first.weight),
    "tied later": lambda: Own(
        lambda net, x: net.first(x) @ net.first.weight if net.calls > 3 else net.first(x)
    ),
    "a layer twice": lambda: around(*[nn.Linear(8, 8), nn.Tanh()] * 2),
    "mixes rows": lambda: Own(lambda net, rows: net.first(rows + 5 * rows.sum(0))),
    "mixes rows in a hook": hooked,
    "remembers rows": lambda: Own(remembers),
    "in place": lambda: around(nn.ReLU(inplace=True)),
    "recurrent": Recurrent,
    "attention": lambda: around(
        nn.Unflatten(1, (2, 4)), nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), nn.Flatten()
    ),
    "frozen batch norm": lambda: around(nn.BatchNorm1d(8).requires_grad_(False)),
    "spectral norm": lambda: around(nn.utils.parametrizations.spectral_norm(nn.Linear(8, 8))),
}


def job_of(build, rows=ROWS, device="cpu"):
    return Job(
        build, Recipe(1, 50, 0.01), "table", rows, rows[:0], 3, 0, torch.device(device), published=True
    )


def flat(totals):
    return torch.cat([total.flatten() for total in totals])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", NETWORKS)
def test_one_row_moves_the_sum_by_at_most_the_clip_at_every_step(name, device, monkeypatch):
    moves = []

    class Spy:
        """Before each step, takes that step's sum afresh with and without its first row."""

        def __init__(self, network, clip, like):
            self.real = clipped_gradients(network, clip, like)
            self.parameters, self.release = self.real.parameters, self.real.release

        def afresh(self):
            """Each step moves a network's state on. A closure would not follow its network into a copy."""
            stateless = isinstance(self.real, GhostClipping) or name == "closure"
            return self.real if stateless else copy.deepcopy(self.real)

        def __call__(self, batch):
            sums = []
            for rows in (batch, batch[1:], Rows(batch.inputs[:1] * 1e4, batch.labels[:1]) + batch[1:]):
                random.seed(0)
                with seeded(0):
                    sums.append(flat(self.afresh()(rows)))
            moves.extend((other - sums[1]).norm().item() for other in sums[::2])
            return self.real(batch)

    monkeypatch.setattr(defense, "clipped_gradients", Spy)
    private = DpSgd(noise_multiplier=0.5, clip=CLIP, batch_size=8, learning_rate=0.2)
    private.train(job_of(NETWORKS[name], ROWS[:32], device))
    assert len(moves) == 8
    assert max(moves) == pytest.approx(CLIP, rel=1e-3)


@pytest.mark.parametrize("name", ["tied", "a layer twice", "in place", "closure"])
def test_rows_taken_together_give_what_plain_backward_passes_do(name, monkeypatch):
    monkeypatch.setattr("leakgrid.defenses.dp_sgd.clipping.MOST_ROWS_AT_ONCE", 4)
    network, expected = Plain().train(job_of(NETWORKS[name])).network, 0
    for row in range(9):
        loss = row_losses(network(INPUTS[row : row + 1]), ROWS.labels[row : row + 1]).sum()
        gradient = flat(torch.autograd.grad(loss, list(network.parameters()), materialize_grads=True))
        expected += gradient * min(1, 1.5 / gradient.norm())
    torch.testing.assert_close(flat(clipped_gradients(network, 1.5, ROWS)(ROWS[:9])), expected)


def test_only_networks_of_known_layers_get_ghost_clipping():
    ways = {name: type(clipped_gradients(build(), CLIP, ROWS)) for name, build in NETWORKS.items()}
    assert ways == dict.fromkeys(NETWORKS, RowByRow) | {"dropout": GhostClipping}


@pytest.mark.parametrize("name", ["frozen batch norm", "remembers rows"])
def test_no_row_stays_in_the_networks_state(name):
    job = job_of(NETWORKS[name], Rows(INPUTS + 5, ROWS.labels)[:40])
    trained, fresh = DpSgd(epsilon=1).train(job).network, job.network()
    torch.testing.assert_close(dict(trained.named_buffers()), dict(fresh.named_buffers()))
    assert not getattr(trained, "previous", torch.zeros(1)).any()


@pytest.mark.parametrize("by_closure", [False, True])
def test_other_saved_statistics_are_refused_in_any_target(by_closure):
    def build():
        network = Own(lambda net, rows: remembers(network if by_closure else net, rows))
        network.register_buffer("previous", vars(network).pop("previous"))
        return network

    with pytest.raises(InputError, match="previous keeps statistics of the data"):
        DpSgd(epsilon=1).train(job_of(build))


def test_only_seeded_dropout_can_be_foreseen():
    def masks(noise):
        seen = []
        build = lambda: Own(lambda net, rows: seen.append(torch.rand(()).item()) or net.first(rows))  # noqa: E731
        DpSgd(noise_multiplier=1, noise=noise, epochs=2).train(job_of(build, ROWS[:4]))
        return seen[-1]

    assert masks("seeded") == masks("seeded")
    assert masks("unpredictable") != masks("unpredictable")


@pytest.mark.parametrize("trainer", [Plain(), DpSgd(noise_multiplier=0.5, batch_size=100)], ids=str)
@pytest.mark.parametrize("layout", [lambda w: w.T.contiguous().T, lambda w: torch.cat([w, w], 1)[:, :8]])
def test_the_layout_of_a_weight_in_memory_changes_nothing(trainer, layout):
    def build():
        network = around()
        network[0].weight = nn.Parameter(layout(network[0].weight.detach()))
        return network

    job = job_of(around)
    usual, unusual = (trainer.train(each).network.state_dict() for each in (job, replace(job, build=build)))
    torch.testing.assert_close(unusual, usual, atol=1e-4, rtol=0)
