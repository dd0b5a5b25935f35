import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file, save_model
from torch import nn

import leakgrid
from leakgrid import InputError
from leakgrid.core.recipe import Recipe
from leakgrid.data.arrays import Arrays
from leakgrid.data.mnist import MnistSample
from leakgrid.defenses.dp_sgd.clipping import ClippedSum
from leakgrid.targets.trained.factory import Factory, load_weights
from leakgrid.training.loop import fit
from tests.trained import clipped_by_hand, flat, one_view

NETWORKS = """
import torch
from torch import nn

def plain(shape, classes):
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(64), nn.ReLU(), nn.Linear(64, classes))

def softmaxed():
    return nn.Sequential(*plain(None, 10), nn.Softmax(1))

def batch_norm():
    return nn.Sequential(
        nn.Conv2d(1, 4, 4, 4), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.Dropout(0.1), nn.Flatten(),
        nn.Linear(196, 32), nn.BatchNorm1d(32), nn.Linear(32, 10),
    )

class lstm(nn.Module):
    def __init__(self, **kind):
        super().__init__()
        self.lstm, self.head = nn.LSTM(196, 16, **kind or {"batch_first": True}), nn.Linear(16, 10)
        self.batch_first = not kind

    def forward(self, images):
        steps = images.reshape(-1, 4, 196)
        return self.head(self.lstm(steps if self.batch_first else steps.transpose(0, 1))[1][0][-1])

def deep_lstm():
    return lstm(num_layers=2)

class residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.again, self.head = nn.Linear(784, 16), nn.Linear(16, 16), nn.Linear(16, 10)
        self.gain = nn.Parameter(torch.ones(16))

    def forward(self, images):
        hidden = self.first(images.flatten(1))
        out = self.again(self.again(hidden).tanh())
        out += hidden
        return self.head(nn.functional.relu(out, inplace=True) * self.gain)

class twice(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.again = nn.Linear(784, 10), nn.Linear(10, 10)

    def forward(self, images):
        return self.again(self.again(self.first(images.flatten(1))).tanh())

def tracking():
    return nn.Sequential(nn.InstanceNorm2d(1, track_running_stats=True), *plain(None, 10))

class projected(nn.Linear):
    def __init__(self):
        super().__init__(20, 10)
        self.register_buffer("projection", torch.randn(784, 20), persistent=False)

    def forward(self, images):
        return super().forward(images.flatten(1) @ self.projection)

class centred(nn.Linear):
    def __init__(self):
        super().__init__(784, 10)
        self.centre = nn.Parameter(torch.zeros(784), requires_grad=False)

    def forward(self, images):
        if self.training:
            self.centre.data.lerp_(images.flatten(1).mean(0), 0.9)
        return super().forward(images.flatten(1) - self.centre)

class forgetful(nn.Linear):
    def __init__(self):
        super().__init__(784, 10)
        self.centre = 0

    def forward(self, images):
        if self.training:
            self.centre = images.flatten(1).mean(0)
        return super().forward(images.flatten(1) - self.centre)

def configured():
    from pathlib import Path
    width = int(Path(__file__).with_name("width.txt").read_text())
    return nn.Sequential(nn.Flatten(), nn.Linear(784, width), nn.Linear(width, 10))

def restored():
    from safetensors.torch import load_model
    network = nn.Sequential(nn.Flatten(), nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10))
    load_model(network, __file__.replace("networks.py", "weights.safetensors"))
    return network

def too_narrow():
    return plain(None, 3)

def for_colour():
    return nn.Conv2d(3, 10, 28)

def quits():
    raise SystemExit(0)

def nothing():
    pass
"""
DIGITS = {"name": "mnist-sample", "private_rows": 200}


@pytest.fixture
def code(tmp_path):
    (tmp_path / "networks.py").write_text(NETWORKS)
    return tmp_path / "networks.py"


def run(code, function, defenses, attacks=("loss",), data=DIGITS, dry_run=False, **settings):
    target = {"model": "factory", "path": str(code), "function": function, "data": data, **settings}
    grid = {"targets": [target], "defenses": list(defenses), "attacks": list(attacks)}
    return leakgrid.run(grid, out=code.parent / "out", dry_run=dry_run)


def target(code, function, **settings):
    return Factory(path=code, function=function, data=MnistSample(), **settings)


@pytest.mark.parametrize("function", ["lstm", "deep_lstm", "residual"])
def test_dp_sgd_moves_every_parameter(code, function):
    defenses = ["untrained", "none", {"name": "dp-sgd", "noise_multiplier": 1.0, "batch_size": 50}]
    frame = run(code, function, defenses, epochs=1)
    assert list(frame.status) == ["ok"] * 3
    start, *trained = sorted(
        (load_file(path) for path in (code.parent / "out/store").glob("train-*/tensors.safetensors")),
        key=lambda weights: sum(float(w.sum()) for w in weights.values()),
    )
    for other in trained:
        assert other.keys() == start.keys()
        assert not any(torch.equal(other[key], start[key]) for key in start)


def test_only_dp_sgd_swaps_batch_norm(code):
    pate = {"name": "pate", "teachers": 40, "teacher": "network", "teacher_epochs": 1, "steps": 2}
    defenses = ["none", "relaxloss", pate, "dp-sgd(noise_multiplier=1)"]
    # Half of the rows are 33 batches and one row.
    frame = run(code, "batch_norm", defenses, data=DIGITS | {"public_rows": 100}, epochs=1, batch_size=3)
    assert list(frame.status) == ["ok"] * 4, list(frame.reason)
    assert list(frame.layers_swapped.notna()) == [False, False, False, True]
    report = (code.parent / "out/leaderboard.md").read_text()
    assert "1: BatchNorm2d became GroupNorm; 2: ReLU no longer works in place" in report
    assert run(code, "batch_norm", ["none"], ["lira(references=2)"], epochs=1, batch_size=3).status[0] == "ok"
    stored = [load_file(path) for path in code.parent.glob("out/store/[tr][re][af]*/tensors.safetensors")]
    means = [weights["network.6.running_mean"] for weights in stored if "network.6.running_mean" in weights]
    assert len(means) == len(stored) - 1
    assert sum(not mean.any() for mean in means) <= 1  # A student that got no answer is untrained.
    with pytest.raises(InputError, match="more than 1 value per channel"):
        run(code, "batch_norm", ["none"], batch_size=1)


@pytest.mark.parametrize(("function", "state"), [("tracking", "running_mean"), ("centred", "centre")])
def test_other_running_statistics_are_refused_only_under_dp_sgd(code, function, state):
    assert run(code, function, ["none"], epochs=1).status[0] == "ok"
    with pytest.raises(InputError, match=f"{state} keeps statistics"):
        run(code, function, ["dp-sgd"])


@pytest.mark.parametrize("function", ["plain", "batch_norm", "lstm", "deep_lstm", "residual", "twice"])
def test_clipping_is_right_for_any_network_and_takes_its_rows_together(code, digits, function):
    network = target(code, function).for_clipping().build(digits)
    for layer in network.modules():
        if isinstance(layer, nn.Dropout):
            layer.p = 0
    rows = one_view(digits.private[:8])
    clipped_sum = ClippedSum(network, 0.1, rows)
    torch.testing.assert_close(
        flat(clipped_sum(rows)), clipped_by_hand(network, rows, 0.1), atol=1e-5, rtol=1e-3
    )
    assert clipped_sum.together


def test_a_recurrent_network_goes_through_every_defense(code):
    pate = {"name": "pate", "teachers": 4, "teacher": "network", "teacher_epochs": 1, "steps": 5}
    defenses = ["weight-decay", "dropout", "quantization", "rounding", "labels-only", pate]
    frame = run(code, "lstm", defenses, data=DIGITS | {"public_rows": 100}, epochs=1)
    assert list(frame.status) == ["ok"] * 6, list(frame.reason)


def test_a_closing_softmax_is_not_applied_twice(code, digits):
    scores = []
    for function in ("plain", "softmaxed"):
        torch.manual_seed(0)
        scores.append(target(code, function).build(digits)(digits.public.inputs[:5]).softmax(1))
    torch.testing.assert_close(*scores)


def test_a_finished_model_is_attacked_as_it_is_and_never_retrained(code, digits):
    rows = MnistSample(private_rows=200, mislabelled=0.9).load(code).private
    network = target(code, "plain").build(digits).network
    fit(network, rows, Recipe(100, 50, 3e-3), seed=0)
    save_model(network, weights := str(code.parent / "weights.safetensors"))
    defenses, data = ["none", "labels-only", "untrained", "dp-sgd"], DIGITS | {"mislabelled": 0.9}
    frame = run(code, "plain", defenses, data=data, weights=weights)
    assert frame.auc[0] > 0.95
    assert frame.auc[1] < frame.auc[0]
    assert frame.auc_low[2] < 0.5 < frame.auc_high[2]
    assert frame.status[3] == "not_applicable"
    assert "remove `weights`" in frame.reason[3]
    with pytest.raises(InputError, match="takes no epochs"):
        run(code, "plain", ["none"], weights=weights, epochs=3)

    np.savez(own := code.parent / "own.npz", x=rows.inputs, y=rows.labels)
    plan = run(code, "plain", ["none"], data=str(own), weights=weights, dry_run=True)
    assert "may have trained these weights" in plan.state[0]

    twice = {"name": "arrays", "path": str(own), "test": str(own)}
    assert "also among the members" in run(code, "plain", ["none"], data=twice, weights=weights).reason[0]
    with pytest.raises(InputError, match="knows the private rows before it is trained"):
        run(code, "restored", ["none"], data=data)


def test_finished_weights_name_the_rows_of_both_files(code):
    for name, rows in (("seen", 30), ("unseen", 20)):
        np.savez(code.with_name(name), x=np.arange(rows)[:, None] + 100 * rows, y=np.arange(rows) % 2)
    files = Arrays(path=code.with_name("seen.npz"), test=code.with_name("unseen.npz"), scale=False)
    data = Factory(path=code, weights=code, data=files).prepare(files.load(code))
    for row, value in enumerate(data.candidates.inputs[:, 0].int().tolist()):
        assert data.where(row) == f"{'seen' if value >= 3000 else 'unseen'}.npz, row {value % 100}"


def test_a_network_that_follows_a_settings_file_is_trained_again(code):
    states = []
    for width in (4, 4, 8):
        code.with_name("width.txt").write_text(str(width))
        states.append(run(code, "configured", ["none"], epochs=1, dry_run=True).state[0])
        run(code, "configured", ["none"], epochs=1)
    assert [state == "cached" for state in states] == [False, True, False]


class Named(nn.Module):
    def __init__(self):
        super().__init__()
        self.my_module, self.module, self.tied = nn.Linear(2, 2), nn.Linear(2, 2), nn.Linear(2, 2)
        self.tied.weight = self.my_module.weight


@pytest.mark.parametrize("prefix", ["", "_module.", "module.", "_orig_mod.", "_orig_mod.module."])
def test_wrapper_prefixes_are_dropped_and_real_names_kept(tmp_path, prefix):
    saved, loaded = Named(), Named()
    save_file({prefix + key: value for key, value in saved.named_parameters()}, tmp_path / "w")
    load_weights(loaded, tmp_path / "w")
    torch.testing.assert_close(loaded.state_dict(), saved.state_dict())


def test_weights_that_do_not_fit_or_are_pickled_are_refused(tmp_path):
    save_file({"weight": torch.zeros(3, 2), "other": torch.tensor([torch.nan])}, tmp_path / "w")
    with pytest.raises(InputError, match=r"no 'other'.*lacks 'bias'.*differ for 'weight'.*NaN"):
        load_weights(nn.Linear(2, 2), tmp_path / "w")
    torch.save(nn.Linear(2, 2).state_dict(), tmp_path / "w.pt")
    with pytest.raises(InputError, match="cannot be read as safetensors"):
        load_weights(nn.Linear(2, 2), tmp_path / "w.pt")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("plian", "nearest: plain"),
        ("forgetful", "persistent buffer"),
        ("projected", "persistent buffer"),
        ("too_narrow", r"one score per class.*\(3, 3\)"),
        ("for_colour", r"rows shaped \(1, 28, 28\)"),
        ("quits", "SystemExit"),
        ("nothing", "must return a torch module"),
    ],
)
def test_a_faulty_factory_is_named_before_any_training(code, function, message):
    with pytest.raises(InputError, match=message):
        run(code, function, ["none"])
    assert not (code.parent / "out").exists()


def test_the_key_follows_the_code_that_is_imported_and_the_weights(tmp_path, digits):
    code, widths, weights = tmp_path / "net.py", tmp_path / "own_widths.py", tmp_path / "w"
    code.write_text(
        "from torch import nn\nfrom own_widths import WIDTH\n"
        "def build(): return nn.Sequential(nn.Flatten(), nn.Linear(784, WIDTH), nn.Linear(WIDTH, 10))"
    )
    keys = []
    for width, content in [(5, b"a"), (5, b"a"), (50, b"a"), (50, b"b")]:
        widths.write_text(f"WIDTH = {width}")
        weights.write_bytes(content)
        (tmp_path / "notes.py").write_text(f"# {len(keys)}")
        keys.append(json.dumps(target(code, "build", weights=weights).identity()))
        assert target(code, "build").build(digits).network[1].out_features == width
    assert keys[0] == keys[1]
    assert len(set(keys)) == 3
