"""The contract of every inversion attack, and how strong each must be."""

import math
from pathlib import Path

import pytest
import torch

from leakgrid.attacks.gamin.paper import Gamin
from leakgrid.attacks.gamin.shared import GaminShared
from leakgrid.attacks.mi_face import MiFace
from leakgrid.attacks.probe import Probe
from leakgrid.core.data import Data, Rows
from leakgrid.data.mnist import FashionMnist
from leakgrid.data.omniglot import Omniglot
from leakgrid.defenses.labels_only import LabelsOnly
from leakgrid.defenses.rounding import Rounding
from leakgrid.targets.classifiers import Cnn2, Mlp1, Soft
from tests.trained import invert, job, likeness, network

DEBIAN_DATA = Path("/usr/share/datasets")
ATTACKS = [Gamin, GaminShared, Probe, MiFace]


def frugal(kind, classes, extra=0):
    quick = {"refit_steps": 1, "samples": 2} if issubclass(kind, (Gamin, GaminShared)) else {}
    return kind(queries=kind().minimum_queries(classes) + extra, **quick)


@pytest.fixture(scope="module")
def colour():
    rows = Rows(torch.rand(30, 3, 19, 13, generator=torch.Generator().manual_seed(0)), torch.arange(30) % 3)
    return Data("images", rows, rows, rows, ("a", "b", "c"))


@pytest.mark.parametrize("extra", [0, 77])
@pytest.mark.parametrize("kind", ATTACKS)
def test_any_shape_within_the_budget(kind, extra, colour):
    attack, target, seen = frugal(kind, 3, extra), job(Cnn2, colour).network(), []
    target.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    found, oracle = invert(attack, target, colour)
    assert sum(seen) == oracle.used <= attack.queries
    assert max(found.snapshots) <= oracle.used
    for pictures in found.snapshots.values():
        assert pictures.shape == (3, 3, 19, 13)
        assert pictures.abs().max() <= 1


@pytest.mark.parametrize("kind", [Gamin, GaminShared, Probe])
def test_answers_rounded_to_nothing_give_finite_figures(kind, colour):
    found, _ = invert(frugal(kind, 3), job(Soft, colour).network(), colour, [torch.zeros_like])
    assert all(pictures.isfinite().all() for pictures in found.snapshots.values())
    assert all(map(math.isfinite, found.diagnostics.values()))


@pytest.mark.parametrize("model", [Soft, Mlp1])
def test_shared_gamin_draws_digits(model):
    assert likeness(GaminShared(queries=32_000), network(model)) >= 0.55


@pytest.mark.parametrize(
    ("filters", "floor"), [((), 0.75), ((Rounding(decimals=1).apply,), 0.7), ((LabelsOnly().apply,), 0.7)]
)
def test_probe_inverts_a_cnn_behind_any_output_defense(filters, floor):
    assert likeness(Probe(queries=6400), network(Cnn2, epochs=2), filters=filters) >= floor


def test_mi_face_draws_digits():
    assert likeness(MiFace(), network(Mlp1)) >= 0.65


@pytest.mark.parametrize("attack", [GaminShared(queries=12_800), Probe(queries=6400), MiFace()])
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
