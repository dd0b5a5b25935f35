import pytest
import torch

import leakgrid
from leakgrid.attacks.knockoff import Knockoff
from leakgrid.attacks.mi_face import MiFace
from leakgrid.core.data import Data, FinishedData, Rows
from leakgrid.core.record import Record
from leakgrid.defenses.rounding import Rounding
from leakgrid.games.extraction.grading import query_cost
from leakgrid.games.extraction.report import defense_costs
from leakgrid.games.extraction.split import split_of
from leakgrid.games.inversion.attack import Inverted
from leakgrid.reports.boards import entries_of
from tests.harness import small_grid


def exact_copy(oracle, shape):
    """Softmax regression gives its weights away, in one query for each."""
    points = torch.cat([torch.zeros(1, 784), torch.eye(784)])
    logs = oracle(points.view(-1, *shape)).clamp(min=1e-30).log()
    return lambda rows: rows.flatten(1) @ (logs[1:] - logs[0]) + logs[0]


def constant(rows):
    return torch.eye(10)[:1].expand(len(rows), -1)


@pytest.fixture
def solving(monkeypatch):
    """Both attacks copy exactly with a budget of 800, and else not at all."""

    def copies(attack, oracle, shape):
        copy = exact_copy(oracle, shape)
        return {100: constant, 785: copy if attack.queries == 800 else constant}

    def invert(self, oracle, challenge):
        return Inverted({785: torch.rand(10, *challenge.shape)}, copies=copies(self, oracle, challenge.shape))

    monkeypatch.setattr(
        Knockoff, "extract", lambda self, oracle, challenge: copies(self, oracle, (1, 28, 28))
    )
    monkeypatch.setattr(MiFace, "invert", invert)


def test_an_inversion_attacks_copy_is_graded_alike_and_shares_the_board(tmp_path, solving):
    grid = small_grid(attacks=[{"name": ["knockoff", "mi-face"], "queries": [800, 900]}])
    found = leakgrid.run(grid, out=tmp_path, device="cpu")
    own, borrowed = (found[found.game == game].filter(like="copy") for game in ("extraction", "inversion"))
    assert own.reset_index(drop=True).equals(borrowed.reset_index(drop=True))
    assert own.copy_kappa.tolist() == pytest.approx([1, 0], abs=0.01)
    assert own.queries_to_copy.isna().tolist() == [False, True]
    assert found.reason.notna().tolist() == [False, True, False, False]
    page = (tmp_path / "leaderboard.md").read_text()
    board = page.partition("### Fidelity\n")[2].partition("###")[0]
    assert (board.count("| 1 |"), board.count("the copy gives every row the same class")) == (2, 2)
    assert "not reached in 785" in page
    assert "agreement against queries" in page


@pytest.mark.parametrize(
    ("attack", "ceiling", "waived", "verdict"),
    [
        ("mi-face(queries=800)", {"copy_agreement": 0.9}, False, "fail"),
        ("knockoff(queries=800)", {"copy_accuracy": 0.99}, False, "inconclusive"),
        ("knockoff(queries=800)", {"copy_accuracy": 0.99}, True, "pass"),
        ("knockoff(queries=900)", {"copy_agreement": 0.9}, True, "inconclusive"),
        ("mi-face(queries=900)", {"copy_agreement": 0.9}, True, "inconclusive"),
        ("loss", {"copy_agreement": 0.9}, True, "inconclusive"),
    ],
)
def test_ceilings_fail_closed(tmp_path, solving, unreported, attack, ceiling, waived, verdict):
    found = leakgrid.run(small_grid(attacks=attack, max=ceiling), out=tmp_path, accept_loss_only=waived)
    assert found.attrs["verdict"] == verdict


def test_copies_are_compared_with_the_undefended_model_and_fresh_noise_is_noticed(tmp_path, monkeypatch):
    def extract(self, oracle, challenge):
        with monkeypatch.context() as undefended:
            undefended.setattr(Rounding, "apply", lambda self, scores: scores)
            return {785: exact_copy(oracle, (1, 28, 28))}

    # The filter is bound when the model is served, so it looks the method up each time.
    monkeypatch.setattr(Rounding, "filter_for", lambda self, serving: lambda scores: self.apply(scores))
    monkeypatch.setattr(Rounding, "apply", lambda self, scores: torch.rand_like(scores))
    monkeypatch.setattr(Knockoff, "extract", extract)
    records = []
    monkeypatch.setattr(
        "leakgrid.benchmark.publishing.publish", lambda found, first: records.extend(found.records)
    )
    (row,) = leakgrid.run(small_grid(defenses="rounding", attacks="knockoff"), out=tmp_path).itertuples()
    assert row.copy_agreement > 0.99 > 0.2 > row.accuracy
    assert records[0].details["score"]["copy_answers_vary"]


def test_a_broken_or_cheating_attack_fails(tmp_path, monkeypatch, unreported):
    def extract(self, oracle, challenge):
        oracle(challenge.public[:10])
        return [
            {10: oracle},
            {10: lambda rows: constant(rows) * torch.nan},
            {10: lambda rows: constant(rows)[:, :3]},
            {0: constant},
            {},
        ][self.epochs - 1]

    monkeypatch.setattr(Knockoff, "extract", extract)
    attacks = {"name": "knockoff", "queries": 10**6, "epochs": [1, 2, 3, 4, 5]}
    found = leakgrid.run(small_grid(attacks=attacks), out=tmp_path)
    causes = "budget", "NaN", "each row and class", "queries spent", "queries spent"
    assert [cause in reason for cause, reason in zip(causes, found.reason, strict=True)] == [True] * 5
    assert set(found.status) == {"failed"}


def test_no_graded_row_is_public():
    rows = Rows(torch.arange(100.0).repeat(2)[:, None], torch.zeros(200).long())
    trained = Data("table", rows, rows[:100], rows[50:120], ("a", "b"))
    finished = FinishedData("table", rows, rows, rows[:0], ("a", "b"), rows, rows.labels.bool(), str)
    for split in map(split_of, (trained, finished)):
        assert min(len(split.public), len(split.held_out)) >= 30
        assert not torch.isin(split.held_out.inputs, split.public).any()


def test_agreement_without_kappa_reaches_no_goal():
    assert query_cost([100, 200], [0.97, 0.98], [0.0, 0.3]) is None
    assert query_cost([100, 200], [0.97, 0.98], [0.9, 0.9]) == 100


def costed(defense, costs, fresh=False):
    details = {"score": {"copy_agreement_curve": [(10, 0.1), (1000, 0.8)], "copy_answers_vary": fresh}}
    shared = {"target": "t", "defense": defense, "attack": "a", "game": "extraction", "status": "ok"}
    shared |= {"details": details, "settings": {"outputs": [defense] * (defense != "none")}}
    figures = [{"queries_to_copy": c, "queries_to_copy_is_upper_bound": c == 10} if c else {} for c in costs]
    return [Record(**shared, seed=seed, metrics=metrics) for seed, metrics in enumerate(figures)]


@pytest.mark.parametrize(
    ("bare", "defended", "finding", "times"),
    [
        ([50, 100, 200], [100, 200, 400], "Costs more queries", "2.00 (2.00 to 2.00)"),
        ([100, 100, 100], [90, 150, 120], "No clear difference", "1.17 (0.62 to 2.22)"),
        ([100, 100, 100], [None, None, 1000], "Costs more queries", "at least 10.00"),
        ([900, 500, 990], [None, 400, None], "only a bound", "at least"),
        ([100, None, 100], [None] * 3, "falls short even without it", "n/a"),
        ([10, 10, 10], [10, 10, 10], "good enough already", "n/a"),
        ([100], [400], "one seed", "4.00"),
        ([], [400], "not attacked without it", "n/a"),
    ],
)
def test_what_a_defense_costs(bare, defended, finding, times):
    (row,) = defense_costs(entries_of(costed("none", bare) + costed("d", defended))).rows
    assert finding in row.cells[3]
    assert row.cells[6].startswith(times)


def test_fresh_noise_is_flagged_beside_its_cost():
    (row,) = defense_costs(entries_of(costed("none", [100, 101]) + costed("d", [500, 501], fresh=True))).rows
    assert ("asking again" in row.cells[3], row.tone) == (True, "unsure")
