"""Membership attacks against an overfitted network, with real reference models."""

from dataclasses import replace

import pytest
import torch

import leakgrid
from leakgrid.attacks.membership.lira import Lira
from leakgrid.attacks.membership.loss import Loss
from leakgrid.attacks.membership.rmia import Rmia
from leakgrid.core.data import Rows
from leakgrid.core.model import Served
from leakgrid.core.oracle import Oracle
from leakgrid.defenses.labels_only import LabelsOnly
from leakgrid.defenses.plain import Plain, Untrained
from leakgrid.defenses.rounding import Rounding
from leakgrid.games.membership.attack import MembershipChallenge
from leakgrid.stats.roc import Roc
from leakgrid.targets.trained.classifiers import Mlp1
from leakgrid.utils.seeds import generator, seeded
from leakgrid.utils.subsets import halves, random_half
from tests.trained import job, sample

EVERY = [Loss(), Lira(), Lira(mode="offline"), Rmia(), Rmia(mode="offline")]


def arena(defense, rows, epochs):
    """Gives a function that plays an attack against one target, and returns the ROC curve."""
    whole = job(Mlp1, rows=rows, epochs=epochs, learning_rate=4e-3)
    members, included = random_half(len(rows), 7), halves(len(rows), 4, 8)
    target = defense.train(replace(whole, rows=rows[members])).network
    references = defense.train_references(whole, [mask.nonzero()[:, 0] for mask in included], range(1, 5))

    def play(attack, filters=(), count=4):
        served = [Served(reference, filters) for reference in references[:count]]
        challenge = MembershipChallenge(rows, sample().public[:500], served, included[:count])
        with seeded(0):
            scores = attack.score(Oracle(Served(target, filters), attack.budget(len(rows), 500)), challenge)
        return Roc(scores, members)

    return play


@pytest.fixture(scope="module")
def overfitted():
    return arena(Plain(), sample().private[:2000], epochs=30)


@pytest.mark.parametrize("attack", [Lira(), Rmia()])
def test_references_beat_the_loss_attack(overfitted, attack):
    ours, loss = overfitted(attack), overfitted(Loss())
    assert ours.auc().value > loss.auc().value + 0.05
    assert ours.tpr_at(0.01).value > max(0.08, 3 * loss.tpr_at(0.01).value)


@pytest.mark.parametrize("attack", [Lira(mode="offline"), Rmia(mode="offline"), Lira(alter=False)])
def test_weaker_forms_still_find_members(overfitted, attack):
    assert overfitted(attack).auc().low > 0.55


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("mode", ["online", "offline"])
def test_lira_works_from_the_fewest_references(overfitted, mode, count):
    assert overfitted(Lira(mode=mode), count=count).auc().low > 0.55


@pytest.mark.parametrize("defense", [LabelsOnly(), Rounding(decimals=1)])
@pytest.mark.parametrize("attack", [Lira(), Rmia()])
def test_output_defenses_do_not_hide_members(overfitted, attack, defense):
    roc = overfitted(attack, [defense.apply])
    assert roc.auc().low > 0.57
    assert roc.tpr_at(0.01).value > 0.04


def test_memorised_random_labels_are_all_found():
    rows = Rows(sample().private.inputs[:400], torch.randint(10, (400,), generator=generator(0)))
    play = arena(Plain(), rows, epochs=150)
    assert all(play(attack).auc().value > 0.95 for attack in EVERY)


def test_an_untrained_model_gives_chance():
    play = arena(Untrained(), sample().private[:3000], epochs=1)
    assert all(abs(play(attack).auc().value - 0.5) < 0.04 for attack in EVERY)


def test_a_constant_model_gives_finite_scores():
    play = arena(Untrained(), sample().private[:200], epochs=1)
    assert all(abs(play(attack, [torch.zeros_like]).auc().value - 0.5) < 0.15 for attack in EVERY)


def test_a_few_public_rows_do_not_blur_the_way_to_the_boundary(data_dir, tmp_path):
    """Class means from two public photos a person give an AUC of 0.83."""
    target = {"model": "mlp1", "data": {"name": "att-faces", "shrink": 2}, "epochs": 30, "batch_size": 32}
    grid = {"targets": target, "defenses": "labels-only", "attacks": "lira", "seeds": [0, 1]}
    assert leakgrid.run(grid, data_dir=data_dir, out=tmp_path, device="cpu").auc.mean() > 0.87
