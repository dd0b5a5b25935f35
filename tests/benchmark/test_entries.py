"""`--defense` and `--attack`: an entry meets the grid's protocol, and sees nothing that it must not."""

import tomllib

import pandas as pd
import pytest
import torch

import leakgrid
from leakgrid.benchmark import protocol
from leakgrid.benchmark.entries import with_entries
from leakgrid.benchmark.grid import read_grid
from tests.harness import kinds, stored

pytestmark = pytest.mark.usefixtures("tables_only")
TRACK = """
protocol = 1
targets = [{ model = "soft(epochs=20, learning_rate=0.05)", data = "mnist-sample(private_rows=1000)" }]
defenses = ["none", "untrained", "rounding(decimals=1)", "fewer-epochs(epochs=2)"]
attacks = ["rmia(references=12, worst_case=true, alter=false)", "knockoff(queries=100)"]
"""
MINE = """
import torch
from torch import nn
from leakgrid.plugin import Guarantee, MembershipAttack, OutputDefense, Trained, TrainingDefense, fit

class Small(TrainingDefense):
    outside_data = "nothing <b>much</b>"
    def replace_network(self, network, shape, classes):
        return nn.Sequential(nn.AvgPool2d(4), nn.Flatten(), nn.Linear(49, classes))
    def train(self, job):
        torch.save([job.rows.inputs, job.rows.labels], f"rows-{job.seed}-{len(job.rows)}.pt")
        fit(network := job.network(), job.rows, job.recipe, job.seed)
        return Trained(network)
    def train_references(self, job, subsets, seeds):
        raise AssertionError("it was shown the rows of all the references")

class Undeclared(TrainingDefense):
    def train(self, job):
        return Trained(nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(784, 10)).eval())

class Lazy(TrainingDefense):
    def train(self, job):
        return Trained(job.network())

class Public(TrainingDefense):
    def train(self, job):
        fit(network := job.network(), job.public, job.recipe, job.seed)
        return Trained(network)

class OnlyTheTarget(TrainingDefense):
    def train(self, job):
        network = job.network()
        if job.after_epoch:
            fit(network, job.rows, job.recipe, job.seed)
        return Trained(network.eval())

class Boastful(TrainingDefense):
    def train(self, job):
        fit(network := job.network(), job.rows, job.recipe, job.seed)
        return Trained(network, Guarantee(epsilon=0.1, delta=1e-5, accountant="mine"))

class Flat(OutputDefense):
    def apply(self, scores):
        made_up = torch.rand_like(scores).mul(0.1).softmax(-1).sort(-1).values
        return made_up.gather(-1, scores.argsort(-1).argsort(-1))

class Broken(OutputDefense):
    def apply(self, scores):
        return scores * torch.nan

class Sure(MembershipAttack):
    def score(self, oracle, challenge):
        rows = challenge.candidates
        return oracle(rows.inputs).gather(1, rows.labels[:, None])[:, 0]

class Greedy(Sure):
    def budget(self, candidates, population):
        return 1000 * candidates
"""


@pytest.fixture(scope="module")
def track(tmp_path_factory, tables_only):
    """A small track, whose scorecard is published."""
    folder = tmp_path_factory.mktemp("track")
    (folder / "track.toml").write_text(TRACK)
    (folder / "mine.py").write_text(MINE)
    leakgrid.run(folder / "track.toml", out=folder / "out")
    (folder / "out/scorecard.csv").rename(folder / "track.csv")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(protocol, "PUBLISHED", folder)
        patch.chdir(folder)
        yield folder


def scorecard():
    return pd.read_csv("out/scorecard.csv").set_index("defense")


def test_an_entry_runs_with_the_controls_and_is_shown_among_the_published_rows(track, cli, digits):
    status, printed = cli("run", "track.toml", "--defense", "mine.py:Small", "--out", "out")
    rows, results = scorecard(), pd.read_csv("out/results.csv")
    assert status == 0
    assert set(results.defense) == set(rows.index[~rows.published]) == {"none", "untrained", "mine.py:Small"}
    assert set(rows.index[rows.published]) == {"rounding(decimals=1)", "fewer-epochs(epochs=2)"}
    assert set(results.protocol) == set(rows.protocol) == {read_grid("track.toml").protocol}
    assert rows.outside_data["mine.py:Small"] == "nothing <b>much</b>"
    assert rows.worst_tpr_at_1pct["mine.py:Small"] < rows.worst_tpr_at_1pct["none"]
    assert "mine.py:Small [run here]" in printed
    assert "Add seeds" not in printed
    assert "The controls match" in printed
    assert rows.other_models["none"] == "A model trained on all the private rows gives Copy accuracy."
    assert "Within " in printed

    private = {row.numpy().tobytes() for row in digits.private.inputs[:1000]}
    planted = [
        [row.numpy().tobytes() not in private for row in torch.load(path)[0]]
        for path in track.glob("rows-*.pt")
    ]
    places = [torch.tensor(marks).nonzero().float().mean() / len(marks) for marks in planted if any(marks)]
    assert (
        places == [pytest.approx(0.5, abs=0.1)] * 13
    )  # Canaries lie anywhere, for the target and its references.


def test_an_entry_that_is_broken_or_breaks_the_rules_is_not_ranked(track, cli):
    names = [
        f"mine.py:{name}" for name in ("Undeclared", "Broken", "Lazy", "Public", "OnlyTheTarget", "Boastful")
    ]
    status, printed = cli("run", "track.toml", "--out", "out", *(f"--defense={name}" for name in names))
    assert status == 1
    assert scorecard().unranked[names].notna().all()
    assert "replace_network" in printed
    assert not [line for line in printed.splitlines() if line.startswith("Within") and "mine.py" in line]


def test_lira_adapts_to_an_entry_that_masks_its_scores_without_saying_so(track, tmp_path, unreported):
    grid = tomllib.loads(TRACK) | {
        "defenses": ["labels-only", "mine.py:Flat"],
        "attacks": "lira(references=4)",
    }
    labels, masked = leakgrid.run(grid, out=tmp_path).auc
    assert masked > labels - 0.02 > 0.6


def test_an_entered_attack_is_run_on_all_the_defenses_of_a_grid_that_is_no_track(tiny_grid):
    grid = with_entries(read_grid(tiny_grid | {"defenses": "dropout"}), [], ["loss"])
    assert {cell.training.name for cell in grid.cells} == {"dropout"}


def test_an_entered_attack_trains_nothing_that_the_folder_holds(track):
    before = stored(track / "out")
    results = leakgrid.run("track.toml", out="out", attacks=["mine.py:Sure", "knockoff(epochs=1)"])
    assert set(kinds(key for key, _ in stored(track / "out").items() - before.items())) == {"attack", "score"}
    entered = results[results.defense == "none"].set_index("attack")
    assert entered.worst_auc["mine.py:Sure(worst_case=True)"] > 0.7
    assert entered.queries["knockoff(queries=100, epochs=1)"] == 100
    assert "mine.py:Sure(worst_case=True) \\[scores\\] \\[entered\\]" in (
        track / "out/scorecard.md"
    ).read_text("utf-8")
    assert "mine.py:Sure" in (track / "out/scorecard.tex").read_text("utf-8")
    assert pd.isna(scorecard().unranked["none"])


@pytest.mark.parametrize(
    ("attack", "cause"),
    [
        ("knockoff(queries=101)", "holds queries to 100"),
        ("rmia(references=14)", "holds references to 12"),
        ("loss(worst_case=false)", "holds worst_case to True"),
        ("mine.py:Greedy", "more than this grid's 2 queries a row"),
        ("probe", "plays the game inversion"),
        ("nonsense", "--attack: there is no attack"),
    ],
)
def test_an_attack_gets_no_more_than_the_grids_own(track, attack, cause):
    with pytest.raises(leakgrid.InputError, match=cause):
        with_entries(read_grid("track.toml"), [], [attack])


def test_one_of_the_grids_own_may_be_entered(track):
    grid = with_entries(read_grid("track.toml"), ["none", "rounding(decimals=1)"], ["knockoff"])
    assert (len(grid.cells), grid.entered) == (6, set())


def test_figures_of_different_protocols_are_never_mixed(track, cli, tmp_path):
    (tmp_path / "track.toml").write_text(TRACK.replace("queries=100", "queries=50"))
    leakgrid.run("track.toml", out="out", defenses=["labels-only"])
    leakgrid.run(tmp_path / "track.toml", out=tmp_path / "out", defenses=["labels-only"])
    assert not pd.read_csv(tmp_path / "out/scorecard.csv").published.any()
    for command in (
        ["compare", "out", tmp_path / "out"],
        ["check", "track.toml", "--baseline", tmp_path / "out"],
    ):
        status, printed = cli(*command)
        assert (status, "protocol" in printed) == (2, True)


def test_a_submitted_result_is_checked_by_running_it_again(track, cli, tmp_path):
    submitted = leakgrid.run("track.toml", out="out", defenses=["fewer-epochs(epochs=2)"])
    check = "check", "track.toml", "--defense", "fewer-epochs(epochs=2)", "--baseline"
    assert cli(*check, "out")[0] == 0
    submitted.loc[submitted.defense.str.startswith("fewer"), "worst_auc"] -= 0.2
    submitted.to_csv(tmp_path / "flattered.csv", index=False)
    assert cli(*check, tmp_path / "flattered.csv")[0] != 0
    inflated = pd.read_csv("out/results.csv")
    inflated.assign(accuracy=inflated.accuracy + 0.08).to_csv(tmp_path / "inflated.csv", index=False)
    assert cli(*check, tmp_path / "inflated.csv")[0] == 1
