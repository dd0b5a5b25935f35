import numpy as np
import pytest
import torch

import leakgrid
from leakgrid import InputError
from leakgrid.benchmark.grid import read_grid
from leakgrid.training.augmentation import augmented, other_views, view_count
from leakgrid.utils.seeds import generator, seeded

PICTURE = torch.rand(1, 3, 24, 36, generator=generator(0))


def every_view(flips, reach):
    """By NumPy's padding and slicing."""
    padded = np.pad(PICTURE[0].numpy(), [(0, 0), (reach, reach), (reach, reach)], "edge")
    corners = [(y, x) for y in range(2 * reach + 1) for x in range(2 * reach + 1)]
    return {padded[:, y : y + 24, x : x + 36][..., ::way].tobytes() for y, x in corners for way in flips}


@pytest.mark.parametrize(
    ("kinds", "flips", "reach"),
    [(["flip"], (1, -1), 0), (["shift"], (1,), 2), (["flip", "shift"], (1, -1), 2)],
)
def test_training_draws_every_view_and_attacks_ask_about_some_of_them(kinds, flips, reach):
    with seeded(0):
        drawn = {view.numpy().tobytes() for view in augmented(PICTURE.expand(1000, -1, -1, -1), kinds)}
    asked = {view[0].numpy().tobytes() for view in (PICTURE, *other_views(PICTURE, kinds))}
    assert asked <= drawn == every_view(flips, reach)
    assert augmented(PICTURE, kinds).is_contiguous()  # A user's network may call view().
    assert len(asked) == 1 + view_count(kinds)


def test_a_grid_takes_a_list_as_one_setting_and_a_list_of_lists_as_a_sweep():
    def settings(augment):
        target = {"model": "resnet9", "data": "cifar-10", "augment": augment}
        return [cell.target.augment for cell in read_grid({"targets": [target], "attacks": ["loss"]}).cells]

    assert settings(["Flip", "shift"]) == [("flip", "shift")]
    assert settings([]) == [()]
    assert settings([[], ["flip"]]) == [(), ("flip",)]


def test_a_table_is_not_augmented():
    with pytest.raises(InputError, match="augment is for pictures"):
        read_grid(
            {"targets": [{"model": "mlp1", "data": "location", "augment": ["flip"]}], "attacks": ["loss"]}
        )


@pytest.mark.usefixtures("unreported")
def test_attacks_that_ask_about_the_views_find_more(tmp_path):
    data = {"name": "mnist-sample", "private_rows": 2000, "mislabelled": 0.3}
    target = {"model": "mlp2", "data": data, "epochs": 40, "learning_rate": 2e-3, "augment": ["flip"]}
    attacks = [f"{name}(references=4{blind})" for name in ("lira", "rmia") for blind in ("", ", augment=[]")]
    results = leakgrid.run({"targets": [target], "attacks": attacks}, out=tmp_path)
    assert (results.auc.to_numpy()[::2] > results.auc.to_numpy()[1::2] + 0.01).all()
