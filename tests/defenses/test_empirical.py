"""Defenses with no guarantee: each does what its paper claims, and yields to an attack that adapts."""

import math
from importlib.metadata import EntryPoint

import pytest
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from torch.nn import functional

import leakgrid
from leakgrid.benchmark import catalog
from leakgrid.core.defense import Serving
from leakgrid.core.margins import margins
from leakgrid.core.model import Served
from leakgrid.core.notice import joined
from leakgrid.data.location import Location
from leakgrid.defenses.dp_sgd import DpSgd
from leakgrid.defenses.hamp import Hamp, smoothing_for
from leakgrid.defenses.label_smoothing import LabelSmoothing
from leakgrid.defenses.memguard import MemGuard
from leakgrid.defenses.plain import Plain
from leakgrid.defenses.relaxloss import RelaxLoss
from leakgrid.stats.roc import Roc
from leakgrid.targets.trained.classifiers import Mlp1, Soft
from tests.audited import audit, digit_rows
from tests.harness import SMALL, small_grid
from tests.trained import job, sample

ROWS = 1000
INSIDE = torch.arange(2 * ROWS) < ROWS
NAMES = ["label-smoothing", "relaxloss", "hamp", "memguard"]


@pytest.fixture(scope="module")
def data(data_dir):
    """The table that MemGuard was published on."""
    return Location(private_rows=2 * ROWS).load(data_dir)


def served(defense, data, *outputs, **recipe):
    members, recipe = data.private[:ROWS], {"epochs": 60, "learning_rate": 3e-3} | recipe
    bare = Served(defense.train(job(Mlp1, data, members, **recipe)).network)
    examples = bare(members.inputs), bare(data.public.inputs)
    serving = Serving(0, len(data.classes), data.spread, bare, lambda: examples)
    return Served(bare.network, [output.filter_for(serving) for output in (*defense.outputs, *outputs)])


@pytest.fixture(scope="module")
def plain(data):
    return served(Plain(), data)


def loss_auc(model, rows):
    return Roc(margins(model(rows.inputs), rows.labels), INSIDE).auc().value


def test_label_smoothing_caps_confidence_and_keeps_accuracy():
    data = sample()
    plain, model = (served(defense, data) for defense in (Plain(), LabelSmoothing(smoothing=0.2)))
    members = data.private.inputs[:ROWS]
    assert 0.75 < model(members).amax(1).mean() < 1 - 0.2 + 0.2 / 10 < 0.95 < plain(members).amax(1).mean()
    assert model.accuracy(data.evaluation) > plain.accuracy(data.evaluation) - 0.02


def test_relaxloss_holds_the_loss_at_its_target_and_blunts_the_loss_attack(data, plain):
    model, members = served(RelaxLoss(alpha=1), data), data.private[INSIDE]
    assert functional.nll_loss(model(members.inputs).log(), members.labels) == pytest.approx(1, abs=0.1)
    assert loss_auc(model, data.private) < loss_auc(plain, data.private) - 0.05
    assert model.accuracy(data.evaluation) > plain.accuracy(data.evaluation) - 0.03


def test_relaxloss_ascends_below_its_target_and_flattens_wrong_rows_in_odd_epochs():
    scores, labels = torch.tensor([[0.8, 0.1, 0.1], [0.2, 0.7, 0.1]]), torch.tensor([0, 0])
    usual, flat = -math.log(0.8 * 0.2) / 2, -(0.2 * math.log(0.2) + 0.4 * math.log(0.7 * 0.1))
    found = [RelaxLoss(alpha=a).loss(scores.log(), labels, epoch) for a in (0.5, 2) for epoch in (0, 1)]
    assert found == pytest.approx([usual - 0.5, usual - 0.5, 2 - usual, flat / 2 - usual], abs=1e-6)


@pytest.mark.parametrize(("gamma", "classes"), [(0.95, 10), (0.5, 30), (0.99968, 10), (0.1, 2)])
def test_hamps_labels_have_the_entropy_asked_for(gamma, classes):
    smoothing = smoothing_for(gamma, classes)
    label = (1 - smoothing) * torch.eye(classes)[0].double() + smoothing / classes
    assert torch.distributions.Categorical(label).entropy() == pytest.approx(gamma * math.log(classes))


def test_hamp_keeps_the_order_and_the_accuracy_and_its_scores_tell_nothing():
    data, rows = sample(), sample().private[: 2 * ROWS]
    plain, model = (
        served(each, data, epochs=30, batch_size=32, learning_rate=1e-3) for each in (Plain(), Hamp())
    )
    scores, true = model(rows.inputs), model.probabilities(rows.inputs)
    assert torch.equal(scores.argsort(1), true.argsort(1))
    assert model.accuracy(data.evaluation) > plain.accuracy(data.evaluation) - 0.03
    masked, unmasked = (Roc(each.amax(1), INSIDE).auc() for each in (scores, true))
    assert masked.low < 0.5 < masked.high < unmasked.low


def test_memguard_keeps_every_label_and_foils_an_attackers_own_classifier(data, plain):
    model, rows = served(Plain(), data, MemGuard()), data.private
    scores, true = model(rows.inputs), plain(rows.inputs)
    assert torch.equal(scores.argmax(1), true.argmax(1))
    assert torch.allclose(scores.sum(1), torch.ones(1))
    # As in the paper, the attacker learns from sorted scores of an undefended model.
    attacker = HistGradientBoostingClassifier(max_iter=20).fit(true[::2].sort().values[:, -3:], INSIDE[::2])
    before, after = (
        attacker.score(each[1::2].sort().values[:, -3:], INSIDE[1::2]) for each in (true, scores)
    )
    assert before > 0.7
    assert after == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(("training", "outputs"), [(Hamp(), ()), (Plain(), (MemGuard(),))])
def test_made_up_scores_do_not_hide_a_broken_answer(training, outputs):
    model, inputs = served(training, sample(), *outputs, epochs=1), sample().private.inputs[:3].clone()
    inputs[1] = torch.nan
    assert model(inputs).isnan().any(1).tolist() == [False, True, False]


@pytest.mark.slow
def test_an_attack_that_adapts_finds_canaries_behind_each(tmp_path, unreported):
    target = SMALL | {"model": "mlp1", "epochs": 60, "learning_rate": 0.003}
    attacks = ["lira(references=4, worst_case=true)", "loss"]
    found = leakgrid.run(small_grid(targets=[target], defenses=NAMES, attacks=attacks), out=tmp_path)
    assert (found.worst_auc[::2] > 0.9).all()
    assert (found.worst_tpr_at_1pct[::2] > 0.3).all()
    assert found.defense[4] == "hamp(gamma=0.95)"


@pytest.mark.slow
def test_memguard_serves_a_given_model_and_the_others_need_training(tmp_path, unreported):
    members, others = digit_rows()
    model = LogisticRegression().fit(*members)
    found = audit(
        tmp_path, model, members, others, attacks="lira(references=2)", defenses=["memguard", "hamp"]
    )
    lira = found[found.index.str.startswith("lira")]
    assert lira.status.tolist() == ["ok", "ok", "not_applicable"]
    assert lira.accuracy.iloc[0] == lira.accuracy.iloc[1]


def test_none_of_them_takes_text(tmp_path, unreported):
    target = {"model": "char-lstm", "data": {"name": "opticks", "characters": 5000}, "epochs": 1, "width": 8}
    grid = {"targets": [target], "defenses": [*NAMES, "untrained"], "attacks": "exposure"}
    assert leakgrid.run(grid, out=tmp_path).status.tolist() == ["not_applicable"] * 4 + ["ok"]


@pytest.mark.parametrize(
    ("noise", "caveat"), [(0.2, "no useful guarantee, seeded noise"), (2, "seeded noise")]
)
def test_dp_sgd_with_little_noise_is_marked(noise, caveat):
    trained = DpSgd(noise_multiplier=noise).train(job(Soft, rows=sample().private[:1000], epochs=2))
    assert joined(trained.guarantee.caveat, ", ") == caveat


def test_no_epsilon_covers_memguard(tmp_path, unreported):
    defense = {"name": "dp-sgd", "noise_multiplier": 2, "then": "memguard"}
    found = leakgrid.run(small_grid(defenses=[defense]), out=tmp_path)
    assert found.epsilon_caveat.item() == "seeded noise, not covering memguard"


@pytest.mark.parametrize("name", NAMES)
def test_a_plug_in_keeps_its_name(monkeypatch, name):
    own = EntryPoint(name, "theirs:Defense", "leakgrid.defenses")
    monkeypatch.setattr(catalog, "entry_points", lambda group: [own])
    assert catalog.Catalog.entries.func(catalog.DEFENSES)[name] is own
