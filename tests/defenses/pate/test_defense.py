import json
import math
from dataclasses import replace

import pytest
import torch

import leakgrid
from leakgrid.core.data import Rows
from leakgrid.core.notice import joined
from leakgrid.core.stage import Artifact
from leakgrid.data.text import Opticks
from leakgrid.defenses.pate import Pate
from leakgrid.defenses.pate.teachers import Teachers
from leakgrid.stats import pate_epsilon
from leakgrid.utils.errors import InputError

QUICK = {"questions": 100, "steps": 5, "student": "supervised", "choice": "random"}


@pytest.fixture
def voted(job_of):
    """A job whose 250 teachers split 200 to 50 on every row, with the majority right."""
    job = job_of(public=120)
    truth = torch.nn.functional.one_hot(job.public.labels, 10)
    return replace(job, prepared=Artifact({"votes": 200 * truth + 50 * truth.roll(1, 1)}))


def same_weights(first, second):
    return all(map(torch.equal, first.parameters(), second.parameters()))


def gaussian_epsilon(rho):
    """The closed form of the best order, for a Renyi cost of rho x order."""
    return pytest.approx(rho + 2 * math.sqrt(rho * math.log(1e5)), rel=2e-3)


def test_a_student_of_real_teachers_is_accurate_at_a_small_epsilon(job_of, accuracy_of):
    trained = Pate(teachers=150, questions=200, steps=400).train(job_of(private=6000, public=1000))
    assert accuracy_of(trained.network) > 0.8
    assert trained.guarantee.epsilon < 3
    assert trained.metrics["label_accuracy"] > 0.9
    assert trained.warning is None


def test_the_baseline_has_the_same_advantages_and_no_noise(job_of, accuracy_of):
    pate, job = Pate(teachers=50, questions=100, steps=200), job_of(private=1000, public=500)
    assert pate.baseline().label == "pate-baseline(steps=200)"
    assert Pate(teacher="raw").baseline().teacher == "features"
    assert Pate(teacher="raw", student="vat").baseline().teacher == "raw"
    baseline = pate.baseline().train(job)
    assert baseline.guarantee is None
    assert accuracy_of(baseline.network) > max(0.75, accuracy_of(pate.train(job).network))


@pytest.mark.gpu
def test_the_defaults_give_an_accurate_private_student_on_mnist(data_dir, tmp_path):
    grid = {"targets": [{"model": "cnn2", "data": "mnist"}], "defenses": ["pate"], "attacks": ["loss"]}
    (row,) = leakgrid.run(grid, out=tmp_path, data_dir=data_dir, device="cuda").itertuples()
    assert row.accuracy > 0.95
    assert row.epsilon < 3


def test_the_reported_totals_are_those_of_the_public_accountant(voted):
    trained = Pate(**QUICK).train(voted)
    votes, answered = [[200, 50] + [0] * 8] * 100, trained.metrics["answered"]
    noise = {"sigma2": 40, "threshold": 200, "sigma1": 150, "delta": 1e-5}
    realised = pate_epsilon(votes, **noise, answered=[place < answered for place in range(100)])
    assert 30 < answered < 70
    assert trained.guarantee.epsilon == pytest.approx(realised)
    assert trained.metrics["epsilon_expected"] == pytest.approx(pate_epsilon(votes, **noise))
    assert trained.metrics["epsilon_independent"] == gaussian_epsilon(100 / 40**2 + 100 / (2 * 150**2))
    assert trained.metrics["consensus"] == trained.metrics["teacher_accuracy"] == pytest.approx(0.8)


def test_abstentions_are_charged_and_a_run_without_answers_says_so(voted):
    trained = Pate(**QUICK, threshold=750).train(voted)
    checks = pate_epsilon(
        [[200, 50] + [0] * 8] * 100, sigma2=40, threshold=750, sigma1=150, delta=1e-5, answered=[0] * 100
    )
    assert trained.metrics["answered"] == 0
    assert trained.guarantee.epsilon == pytest.approx(checks)
    assert checks > 2 * math.log(1e5) / 499  # twice what asking nothing would prove
    assert "no question was answered" in str(trained.warning)
    assert same_weights(trained.network, voted.network())


def test_a_budget_that_pays_for_no_question_says_so(voted):
    trained = Pate(**QUICK, epsilon=0.03).train(voted)
    assert "no question was answered (0 asked)" in str(trained.warning)
    assert trained.guarantee.epsilon <= 0.03


def test_fewer_answers_than_classes_make_an_unfit_student(voted):
    assert "only 3 of 3" in str(Pate(**QUICK | {"questions": 3}, aggregator="gnmax").train(voted).warning)


@pytest.mark.parametrize("aggregator", ["confident-gnmax", "gnmax", "lnmax"])
@pytest.mark.parametrize("accounting", ["data-dependent", "data-independent"])
def test_the_worst_case_stays_within_the_budget_and_uses_most_of_it(aggregator, accounting, voted):
    settings = QUICK | {"questions": None, "aggregator": aggregator, "accounting": accounting}
    trained = Pate(**settings, epsilon=1).train(voted)
    assert 0 < trained.metrics["questions"] < len(voted.public)
    assert 0.85 < trained.metrics["epsilon_independent"] <= 1
    assert trained.guarantee.epsilon <= trained.metrics["epsilon_independent"]


@pytest.mark.parametrize("aggregator", ["gnmax", "lnmax"])
def test_the_number_of_questions_does_not_move_with_the_votes(aggregator, voted):
    split = replace(voted, prepared=Artifact({"votes": torch.full((120, 10), 25)}))
    defense = Pate(**QUICK, aggregator=aggregator, epsilon=1)
    assert defense.train(voted).metrics["questions"] == defense.train(split).metrics["questions"] < 100


@pytest.mark.parametrize(
    ("settings", "caveat"),
    [
        ({}, "data-dependent, not sanitised, seeded noise"),
        ({"noise": "unpredictable"}, "data-dependent, not sanitised"),
        ({"noise": "unpredictable", "accounting": "sanitised"}, "data-dependent, sanitised"),
        ({"noise": "unpredictable", "accounting": "data-independent"}, None),
    ],
)
def test_every_epsilon_says_what_it_is_worth(settings, caveat, voted):
    assert joined(Pate(**QUICK, **settings).train(voted).guarantee.caveat, ", ") == caveat


def test_a_data_independent_epsilon_does_not_move_with_the_votes(voted):
    split = replace(voted, prepared=Artifact({"votes": torch.full((120, 10), 25)}))
    for limit in ({}, {"questions": None, "epsilon": 0.8}):
        defense = Pate(**QUICK | limit, accounting="data-independent")
        assert defense.train(voted).guarantee == defense.train(split).guarantee


def test_a_sanitised_epsilon_is_noisy_and_pays_for_its_release(voted):
    defense = Pate(**QUICK, aggregator="gnmax", accounting="sanitised")
    epsilons = [defense.train(replace(voted, seed=seed)).guarantee.epsilon for seed in range(4)]
    assert len(set(epsilons)) > 1
    assert min(epsilons) > 0.518 + math.log(1e5) / 13  # the release alone, at order 14


def test_only_seeded_noise_repeats(voted):
    for noise in ("seeded", "unpredictable"):
        first, second = (Pate(**QUICK, noise=noise).train(voted).network for _ in range(2))
        assert same_weights(first, second) == (noise == "seeded")


@pytest.mark.parametrize("student", ["spreading", "consistency", "vat", "gan", "supervised"])
def test_a_student_sees_only_public_inputs_and_released_labels(student, voted):
    defense = Pate(questions=100, steps=5, student=student, aggregator="gnmax", sigma2=1)
    # Other votes with the same winners, no private rows, and the public labels scrambled.
    votes = 250 * torch.nn.functional.one_hot(voted.public.labels, 10)
    public = Rows(voted.public.inputs, voted.public.labels.flip(0))
    blind = replace(voted, rows=voted.rows[:0], public=public, prepared=Artifact({"votes": votes}))
    assert same_weights(defense.train(voted).network, defense.train(blind).network)


def test_a_sweep_over_noise_and_threshold_trains_the_teachers_once(tiny_grid, tmp_path, monkeypatch):
    trainings, run = [], Teachers.run
    monkeypatch.setattr(Teachers, "run", lambda self, job: trainings.append(self.count) or run(self, job))
    tiny_grid["targets"][0]["data"]["public_rows"] = 150
    sweep = {"name": "pate", "teachers": 10, "sigma2": [1, 2], "threshold": [5, 500], **QUICK}
    results = leakgrid.run(tiny_grid | {"defenses": [sweep]}, out=tmp_path, device="cpu")
    assert list(results.status) == ["ok"] * 4
    assert trainings == [10]
    assert results.epsilon_caveat.str.contains("not sanitised").all()
    assert list(results.reason.fillna("").str.contains("no question")) == list(results.answered == 0)
    assert (results.answered == 0).sum() == 2
    json.loads((tmp_path / "records.json").read_text(), parse_constant=pytest.fail)


def test_text_is_not_applicable(tmp_path):
    assert "needs a classifier" in str(Pate().why_not_applicable(Opticks().load(tmp_path)))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"teachers": 501}, r"more teachers \(501\) than private rows"),
        ({"questions": 2501}, "needs 2,501 public rows"),
        ({"accounting": "sanitised", "sigma2": 20, "order": 25, "beta": 0.01}, "bound does not hold"),
        ({"accounting": "sanitised", "beta": 0.04}, r"order < 1 / \(2 \* beta\)"),
        ({"accounting": "sanitised", "aggregator": "lnmax"}, "only for Gaussian noise"),
        ({"accounting": "sanitised", "epsilon": 2}, "set questions instead"),
        ({"accounting": "data-independent", "epsilon": 0.1}, "cannot pay for one question"),
        ({"aggregator": "gnmax", "threshold": 100}, "threshold applies only when"),
        ({"aggregator": "lnmax", "sigma2": 10}, "sigma2 applies only when"),
        ({"sigma2": 0}, "sigma2"),
        ({"sigma2": 1e-200}, "sigma2 must be a positive, finite"),
    ],
)
def test_bad_settings_are_refused_before_any_training(settings, message, tiny_grid, tmp_path):
    with pytest.raises(InputError, match=message):
        leakgrid.run(tiny_grid | {"defenses": [{"name": "pate", **settings}]}, out=tmp_path, dry_run=True)
