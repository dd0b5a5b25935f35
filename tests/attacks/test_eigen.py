import pytest
import torch

import leakgrid
from leakgrid.attacks.eigen import Eigen
from leakgrid.core.data import Data, Rows
from leakgrid.games.inversion import judge
from leakgrid.targets.trained.classifiers import Mlp1, Soft
from tests.harness import small_grid
from tests.trained import invert, job, likeness, network, sample


def test_it_draws_private_people_from_public_ones(data_dir, tmp_path, monkeypatch):
    monkeypatch.setattr(judge, "STEPS", 100)
    data = {"name": "att-faces", "shrink": 4, "public_people": 20}
    target = {"model": "mlp1", "data": data, "epochs": 30, "batch_size": 32}
    grid = {"targets": target, "defenses": ["none", "labels-only", "untrained"], "attacks": "eigen"}
    bare, labels, control = leakgrid.run(grid, data_dir=data_dir, out=tmp_path, device="cpu").itertuples()
    assert (bare.likeness > 0.7, labels.likeness > 0.6, control.likeness < 0.2) == (True, True, True)
    assert bare.recognised >= 0.8
    assert 0.3 < bare.public_photo_likeness < bare.likeness - 0.1
    assert control.nearer_training_low < 0.5 < control.nearer_training_high
    page = (tmp_path / "leaderboard.md").read_text()
    assert all(text in page for text in ("STRONGER ATTACKER", "best public photo", "Record test"))


def test_some_digits_serve_to_draw_the_others():
    def first_five(rows):
        return rows[rows.labels < 5]

    digits = sample()
    data = Data(
        "images", *map(first_five, (digits.private, digits.evaluation, digits.public)), tuple("01234")
    )
    auxiliary_images = digits.public.inputs[digits.public.labels >= 5][:100]
    assert likeness(Eigen(), network(Mlp1, data, epochs=3), data, outside=auxiliary_images) > 0.6
    assert likeness(Eigen(), job(Mlp1, data).network(), data, outside=auxiliary_images) < 0.2


@pytest.mark.parametrize("filters", [(), [torch.zeros_like]])
def test_one_colour_picture_and_a_few_queries_are_enough_to_run(filters):
    rows = Rows(torch.rand(6, 3, 9, 7, generator=torch.Generator().manual_seed(0)), torch.arange(6) % 3)
    data = Data("images", rows, rows, rows, ("a", "b", "c"))
    found, oracle = invert(Eigen(queries=7), job(Soft, data).network(), data, filters, rows.inputs[:1])
    assert (oracle.used, found.snapshots[7].shape) == (7, (3, 3, 9, 7))
    assert found.snapshots[7].abs().max() <= 1


def test_it_does_not_apply_without_public_people(tmp_path, tables_only):
    (row,) = leakgrid.run(small_grid(attacks="eigen"), out=tmp_path).itertuples()
    assert (row.status, "public_people" in row.reason) == ("not_applicable", True)
