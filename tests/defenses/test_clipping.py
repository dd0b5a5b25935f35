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
from leakgrid.defenses.dp_sgd import DpSgd, clipping
from leakgrid.defenses.dp_sgd.clipping import ClippedSum
from leakgrid.defenses.plain import Plain
from leakgrid.utils.seeds import generator, seeded
from tests.trained import clipped_by_hand, flat, one_view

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


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", NETWORKS)
def test_one_row_moves_the_sum_by_at_most_the_clip_at_every_step(name, device, monkeypatch):
    moves, real = [], ClippedSum.__call__

    def spy(clipped_sum, batch):
        """Before each step, takes that step's sum afresh with and without its first row."""
        sums = []
        for rows in (batch, batch[1:], Rows(batch.inputs[:1] * 1e4, batch.labels[:1]) + batch[1:]):
            random.seed(0)
            # Each step moves a network's state on. A closure would not follow its network into a copy.
            with seeded(0):
                sums.append(
                    flat(real(clipped_sum if name == "closure" else copy.deepcopy(clipped_sum), rows))
                )
        moves.extend((other - sums[1]).norm().item() for other in sums[::2])
        return real(clipped_sum, batch)

    monkeypatch.setattr(ClippedSum, "__call__", spy)
    private = DpSgd(noise_multiplier=0.5, clip=CLIP, batch_size=8, learning_rate=0.2)
    private.train(job_of(NETWORKS[name], ROWS[:32], device))
    assert len(moves) == 8
    assert max(moves) == pytest.approx(CLIP, rel=1e-3)


def picture(*layers):
    body = nn.Sequential(nn.Unflatten(1, (2, 2, 2)), *layers, nn.Flatten())
    return body.append(nn.Linear(body(INPUTS[:1]).shape[1], 3))


def sequence(layer, batch_first=True, width=8, **options):
    def hidden(net, rows):
        steps = rows.view(-1, 4, 2)
        outputs, _ = net.cell(steps if batch_first else steps.transpose(0, 1))
        return outputs.sum(int(batch_first))

    network = Own(hidden)
    network.cell = layer(2, width, batch_first=batch_first, **options)
    return network


def looked_up(hidden):
    network = Own(
        lambda net, rows: hidden(net.table((rows > 0).long() + (rows > 1)).sum(1), net.table.weight)
    )
    network.table = nn.Embedding(8, 8, padding_idx=1)
    return network


LAYERS = {
    "convolutions": lambda: picture(
        nn.Conv2d(2, 9, 2, padding=2), nn.Tanh(), nn.Conv2d(9, 4, (3, 2), 2, 1, 2)
    ),
    "a wide convolution": lambda: picture(
        nn.Conv2d(2, 40, 1), nn.Tanh(), nn.Conv2d(40, 40, 2, padding=(1, 0))
    ),
    "same padding": lambda: picture(nn.Conv2d(2, 3, 3, padding="same", dilation=2, bias=False)),
    "uneven padding": lambda: picture(nn.Conv2d(2, 3, 2, padding="same")),
    "circular padding": lambda: picture(nn.Conv2d(2, 3, 3, padding=1, padding_mode="circular")),
    "groups and norms": lambda: picture(
        nn.Conv2d(2, 4, 1, groups=2), nn.GroupNorm(2, 4), nn.LayerNorm((2, 2))
    ),
    "one axis": lambda: picture(nn.Flatten(2), nn.Conv1d(2, 3, 2, stride=2), nn.ReLU(inplace=True)),
    "a linear layer at several places": lambda: picture(nn.Linear(2, 30), nn.Tanh(), nn.Linear(30, 30)),
    "a layer on a constant": lambda: Own(lambda net, rows: rows * net.first(torch.ones(8))),
    "a frozen bias": lambda: [network := around(), network[0].bias.requires_grad_(False)][0],
    "an embedding": lambda: looked_up(lambda hidden, weight: hidden),
    "an embedding tied to a head": lambda: looked_up(functional.linear),
    "lstm": lambda: sequence(nn.LSTM),
    "gru": lambda: sequence(nn.GRU, batch_first=False),
    "a deep lstm in both directions": lambda: sequence(nn.LSTM, width=4, num_layers=2, bidirectional=True),
    "rnn": lambda: sequence(nn.RNN, num_layers=2),
}
SURE = ["tied", "a layer twice", "in place", "closure", "mixes rows", "mixes rows in a hook"]


@pytest.mark.filterwarnings("ignore:Using padding")
@pytest.mark.parametrize("views", [1, 3])
@pytest.mark.parametrize("name", [*SURE, *LAYERS])
def test_rows_taken_together_give_what_plain_backward_passes_do(name, views, monkeypatch):
    monkeypatch.setitem(clipping.VALUES_AT_ONCE, "cpu", 1000)
    network = Plain().train(job_of((NETWORKS | LAYERS)[name], ROWS[:100])).network
    rows = Rows(INPUTS[: 9 * views].view(9, views, 8), ROWS.labels[:9, None].expand(-1, views))
    clipped_sum = ClippedSum(network, 1.5, rows)
    torch.testing.assert_close(
        flat(clipped_sum(rows)), clipped_by_hand(network, rows, 1.5), atol=3e-4, rtol=1e-3
    )
    assert clipped_sum.together == (name != "closure")


def test_only_networks_that_vmap_cannot_run_go_row_by_row():
    sums = {name: ClippedSum(build(), CLIP, one_view(ROWS)) for name, build in NETWORKS.items()}
    for clipped_sum in sums.values():
        clipped_sum(one_view(ROWS[:4]))
    slow = {name for name, clipped_sum in sums.items() if not clipped_sum.together}
    assert slow == {"closure", "python's randomness", "remembers rows", "spectral norm"}


@pytest.mark.parametrize("offset", [1e2, 1e3, 1e4, 1e6])
def test_terms_that_cancel_hide_no_row_from_the_clip(offset):
    network = Own(lambda net, rows: net.wide(rows).diff(dim=1)[:, 0, :8])
    with seeded(0):
        network.wide, network.head = nn.Linear(64, 32), nn.Linear(8, 3)
        rows = one_view(Rows(offset + torch.randn(20, 2, 64), ROWS.labels[:20]))
    clipped_sum = ClippedSum(network, CLIP, rows)
    assert max(flat(clipped_sum(rows[row : row + 1])).norm() for row in range(20)) <= 1.001 * CLIP


def test_a_squeeze_and_sparse_gradients_change_nothing():
    network, rows = looked_up(lambda hidden, weight: hidden + weight.mean(0)), one_view(ROWS[:9])
    nn.init.normal_(network.head.weight)
    expected = clipped_by_hand(network, rows, CLIP)
    network.table.sparse, network.hidden = (
        True,
        lambda *given, hidden=network.hidden: hidden(*given).squeeze(),
    )
    for together in (True, False):
        (clipped_sum := ClippedSum(network, CLIP, rows)).together = together
        torch.testing.assert_close(flat(clipped_sum(rows)), expected)


@pytest.mark.parametrize("labels", [INPUTS[:9, :3], INPUTS[:9, :3] > 0], ids=["values", "several labels"])
def test_other_tasks_keep_their_own_loss(labels):
    network, rows = around(), one_view(Rows(INPUTS[:9], labels))
    torch.testing.assert_close(
        flat(ClippedSum(network, CLIP, rows)(rows)), clipped_by_hand(network, rows, CLIP)
    )


def overwrites(net, rows):
    hidden = net.first(rows)
    rows.mul_(0)
    return hidden


@pytest.mark.parametrize(
    "later",
    [
        lambda net, rows: net.first(rows) @ net.first.weight,
        lambda net, rows: net.first(rows - rows.mean(0)) + net.token,
        lambda net, rows: net.first(rows) * (2 if rows.sum() > 0 else 1),
    ],
    ids=["a weight outside its layer", "a mean over the rows", "a branch on the rows"],
)
def test_a_forward_that_changes_at_a_late_step_is_still_clipped_rightly(later):
    late, rows = [], one_view(ROWS[:9])
    network = Own(lambda net, inputs: later(net, inputs) if late else net.first(inputs))
    nn.init.normal_(network.head.weight)
    clipped_sum = ClippedSum(network, CLIP, rows)
    for _ in range(5):
        clipped_sum(rows)
    assert clipped_sum.together
    late.append(True)
    torch.testing.assert_close(flat(clipped_sum(rows)), clipped_by_hand(network, rows, CLIP))


def test_an_input_that_is_overwritten_fails_as_it_does_in_plain_training():
    with pytest.raises(RuntimeError, match="inplace operation"):
        ClippedSum(Own(overwrites), CLIP, one_view(ROWS))(one_view(ROWS[:4]))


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
