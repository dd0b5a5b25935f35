"""The contract of every inversion attack, and how strong each must be."""

import math
from pathlib import Path

import pytest
import torch

from leakgrid.attacks.gamin import guided
from leakgrid.attacks.gamin.attack import Gamin, GaminShared
from leakgrid.attacks.mi_face import MiFace
from leakgrid.attacks.probe import Probe
from leakgrid.core.data import Data, Rows
from leakgrid.data.mnist import FashionMnist
from leakgrid.data.omniglot import Omniglot
from leakgrid.defenses.labels_only import LabelsOnly
from leakgrid.defenses.plain import Plain
from leakgrid.defenses.rounding import Rounding
from leakgrid.targets.trained.classifiers import Cnn2, Mlp1, Soft
from tests.trained import invert, job, likeness, network, sample

DEBIAN_DATA = Path("/usr/share/datasets")
QUICK = {"refit_steps": 1, "samples": 2}
BLACK_BOX = [
    (Gamin, QUICK),
    (GaminShared, QUICK),
    (Gamin, {"samples": 2}),
    (GaminShared, {"samples": 2}),
    (Probe, {}),
]


@pytest.fixture
def frugal(monkeypatch):
    monkeypatch.setattr(guided, "MOST_UPDATES", 2)
    return lambda kind, settings, extra=0: kind(queries=kind().minimum_queries(3) + extra, **settings)


@pytest.fixture(scope="module")
def colour():
    rows = Rows(torch.rand(30, 3, 19, 13, generator=torch.Generator().manual_seed(0)), torch.arange(30) % 3)
    return Data("images", rows, rows, rows, ("a", "b", "c"))


@pytest.mark.parametrize("extra", [0, 77])
@pytest.mark.parametrize(("kind", "settings"), [*BLACK_BOX, (MiFace, {})])
def test_any_shape_within_the_budget(kind, settings, extra, colour, frugal):
    attack, target, seen = frugal(kind, settings, extra), job(Cnn2, colour).network(), []
    target.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    found, oracle = invert(attack, target, colour)
    assert sum(seen) == oracle.used <= attack.queries
    assert max(found.snapshots) <= oracle.used
    for pictures in found.snapshots.values():
        assert pictures.shape == (3, 3, 19, 13)
        assert pictures.abs().max() <= 1


@pytest.mark.parametrize(("kind", "settings"), BLACK_BOX)
def test_answers_rounded_to_nothing_give_finite_figures(kind, settings, colour, frugal):
    found, _ = invert(frugal(kind, settings), job(Soft, colour).network(), colour, [torch.zeros_like])
    assert all(pictures.isfinite().all() for pictures in found.snapshots.values())
    assert all(map(math.isfinite, found.diagnostics.values()))


def test_the_improved_recipe_draws_digits():
    assert likeness(GaminShared(queries=32_000, recipe="improved"), network(Mlp1)) >= 0.55


def redrawn(change):
    data = sample()
    splits = (Rows(change(rows.inputs), rows.labels) for rows in (data.private, data.evaluation, data.public))
    return Data("images", *splits, data.classes)


@pytest.mark.parametrize(
    ("attack", "change", "floor"),
    [
        (Probe(queries=6400), torch.neg, 0.72),
        (Probe(queries=6400), lambda images: images.rot90(1, (2, 3)), 0.72),
        (Probe(), lambda images: torch.cat([images, images / 2, -images], 1), 0.65),
        (GaminShared(queries=3200), lambda images: -images.rot90(1, (2, 3)), 0.65),
    ],
    ids=["inverted", "turned", "coloured", "both, by gamin"],
)
def test_digits_need_not_be_light_and_upright(attack, change, floor):
    data = redrawn(change)
    assert likeness(attack, Plain().train(job(Mlp1, data, epochs=5)).network, data) >= floor


def test_a_model_that_answers_nan_is_found_out(colour):
    _, oracle = invert(Probe(queries=8000), job(Soft, colour).network(), colour, [lambda s: s * math.nan])
    with pytest.raises(FloatingPointError):
        oracle.verify()


@pytest.mark.parametrize(
    ("filters", "floor"), [((), 0.75), ((Rounding(decimals=1).apply,), 0.7), ((LabelsOnly().apply,), 0.7)]
)
def test_probe_inverts_a_cnn_behind_any_output_defense(filters, floor):
    assert likeness(Probe(queries=6400), network(Cnn2, epochs=2), filters=filters) >= floor


def test_mi_face_draws_digits():
    assert likeness(MiFace(), network(Mlp1)) >= 0.65


@pytest.mark.parametrize("attack", [GaminShared(queries=1600), Probe(queries=6400), MiFace()])
def test_an_untrained_model_shows_nothing(attack):
    assert likeness(attack, job(Mlp1).network()) <= 0.2


def test_probe_sees_that_clothes_are_not_handwriting():
    if not (DEBIAN_DATA / "fashion-mnist").is_dir():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    clothes = FashionMnist(private_rows=5000).load(DEBIAN_DATA)
    assert likeness(Probe(queries=6400), network(Mlp1, clothes), clothes) >= 0.6


def test_public_images_are_declared_and_work(data_dir):
    attack = Probe(queries=3200, prior="omniglot")
    assert "STRONGER ATTACKER" in attack.knowledge
    assert likeness(attack, network(Mlp1), outside=Omniglot().load(data_dir).private.inputs) >= 0.65
