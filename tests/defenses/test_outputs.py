"""The output defenses, and what asking again gains."""

from typing import ClassVar

import pytest
import torch
from sklearn.linear_model import LogisticRegression

import leakgrid
from leakgrid.core.cell import Cell
from leakgrid.core.model import Served
from leakgrid.core.stage import Context
from leakgrid.data.mnist import MnistSample
from leakgrid.defenses.noise import OutputNoise
from leakgrid.defenses.plain import Plain
from leakgrid.defenses.rounding import Rounding
from leakgrid.defenses.top_k import TopK
from leakgrid.plugin import Filter, Serving, ServingDefense
from leakgrid.targets.trained.classifiers import Soft
from tests.audited import audit, digit_rows, predictions
from tests.harness import small_grid
from tests.trained import CPU, job, sample

EVEN = torch.full((500, 4), 0.25)


def noise_of(rows, seed=0, spread=1.0):
    serving = Serving(seed, 4, spread * torch.ones(rows.shape[1:]))
    return OutputNoise(sigma=0.01).filter_for(serving)(EVEN[: len(rows)], rows) - 0.25


@pytest.fixture
def rows():
    torch.manual_seed(0)
    return torch.randn(500, 1, 10, 10)


def test_noise_has_its_size_and_depends_on_the_row_and_the_seed_alone(rows):
    noise = noise_of(rows)
    # Scores still add up to one, which takes a quarter of the variance.
    assert noise.std().item() == pytest.approx(0.01 * 0.75**0.5, rel=0.15)
    assert noise.sum(1).abs().max() < 1e-6
    assert torch.allclose(noise_of(rows.flip(0)[:7]), noise.flip(0)[:7], atol=1e-7)
    assert abs(torch.cosine_similarity(noise.flatten(), noise_of(rows, seed=1).flatten(), 0)) < 0.15


@pytest.mark.parametrize("unit", [1.0, 1e4])
@pytest.mark.parametrize(("jitter", "left"), [(0, 1), (1e-4, 1), (0.01, 1), (0.1, 0.64), (0.3, 0.25)])
def test_sixteen_repeats_leave_this_share_of_the_noise(rows, unit, jitter, left):
    repeats = [noise_of(unit * (rows + jitter * torch.randn_like(rows)), spread=unit) for _ in range(16)]
    assert (torch.stack(repeats).mean(0).std() / repeats[0].std()).item() == pytest.approx(left, abs=0.05)


@pytest.mark.parametrize("defense", [OutputNoise(sigma=50), TopK(k=1)])
def test_only_a_broken_answer_is_nan(defense, rows):
    scores, rows[1] = EVEN.clone(), torch.nan
    scores[0, 2] = torch.nan
    model = Served(torch.nn.Linear(1, 1), [defense.filter_for(Serving(0, 4, torch.ones(1, 10, 10)))])
    model.probabilities = lambda inputs: scores
    assert model(rows).isnan().any(1).tolist() == [True] + [False] * 499


def test_top_k_keeps_k_scores_even_if_they_tie():
    kept = TopK(k=2).apply(torch.tensor([[0.1, 0.5, 0.0, 0.4], [0.25] * 4]))
    assert kept[0].tolist() == pytest.approx([0, 0.5, 0, 0.4])
    assert kept[1].count_nonzero() == 2


def test_a_defense_may_see_rows_and_keep_state_and_each_model_has_its_own():
    class Memory(Filter):
        def __init__(self, seed):
            self.seed, self.seen = seed, []

        def __call__(self, scores, inputs):
            self.seen += inputs
            return scores

    class Remembering(ServingDefense):
        name: ClassVar[str] = "remembering"

        def filter_for(self, serving):
            return Memory(serving.seed)

    data = sample()
    cell = Cell(Soft(data=MnistSample()), Plain(), (Remembering(),), None, 0)
    (own,), (again,), (other,) = (cell.filters(Context(data, {}, CPU), n) for n in (None, None, 0))
    Served(job(Soft).network(), [own])(data.public.inputs[:3])
    assert torch.equal(torch.stack(own.seen), data.public.inputs[:3])
    assert (again.seen, again.seed == own.seed != other.seed) == ([], True)


def test_they_serve_every_game(tmp_path, unreported):
    attacks = ["lira(references=2)", "one-run(canaries=200, guesses=20)", "exposure"]
    found = leakgrid.run(
        small_grid(defenses=["noise", "top-k", "top-k(k=10)"], attacks=attacks), out=tmp_path
    )
    assert found.status.tolist() == ["ok", "ok", "not_applicable"] * 2 + ["not_applicable"] * 3
    assert "lower k" in found.reason[6]


def test_they_serve_given_models_and_predictions(tmp_path, unreported):
    defenses, (members, others) = ["noise(sigma=1)", "top-k(k=1)"], digit_rows()
    table = audit(tmp_path, predictions(1000), attacks="loss", defenses=defenses)
    assert table.auc.iloc[0] - 0.1 > table.auc.iloc[1] > 0.5
    assert table.accuracy.iloc[0] == table.accuracy.iloc[2]
    model = LogisticRegression().fit(*members)
    found = audit(tmp_path, model, members, others, attacks="lira(references=4)", defenses=defenses)
    assert set(found.status) == {"ok"}


@pytest.mark.parametrize(
    ("defense", "fresh", "verdict"),
    [("rounding", False, "pass"), ("rounding", True, "inconclusive"), ("noise", False, "inconclusive")],
)
def test_noise_that_repeats_could_remove_lets_no_model_pass(
    tmp_path, unreported, monkeypatch, defense, fresh, verdict
):
    if fresh:
        monkeypatch.setattr(
            Rounding, "apply", lambda self, scores: (scores + torch.rand_like(scores)).softmax(1)
        )
    grid = small_grid(defenses=defense, attacks="rmia(references=4)", max={"auc": 0.9})
    assert leakgrid.run(grid, out=tmp_path).attrs["verdict"] == verdict
