"""A set-up that is wrong must not pass, and one that is right must not be warned of."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from leakgrid.gate.model_free import model_free_auc
from tests.audited import audit, digit_rows, people, predictions

pytestmark = pytest.mark.usefixtures("unreported")

ROWS = digit_rows(400)
MODEL = LogisticRegression(max_iter=300).fit(*ROWS[0])
EXACT = ROWS[0][0].astype(float) + 1e-3 / 3
LENIENT = {"max": {"auc": 0.95}, "accept_loss_only": True}


@pytest.mark.parametrize(
    ("model", "sides", "warning"),
    [
        (MODEL, [ROWS[0], (ROWS[1][0] * 0.8, ROWS[1][1])], "differ in kind"),
        (MODEL, [ROWS[0], ROWS[0]], "100% of the non-members are also among the members"),
        (MODEL, [(EXACT, ROWS[0][1]), (EXACT.astype("float32"), ROWS[0][1])], "also among the members"),
        (MODEL, [[part.repeat(2, 0) for part in ROWS[0]], ROWS[0]], "also among the members"),
        (lambda rows: MODEL.predict_proba(rows)[:, ::-1], ROWS, "in the order '9', '8', '7'"),
        (lambda rows: MODEL.predict_proba(0 * rows), ROWS, "no better than chance"),
    ],
    ids=[
        "two populations",
        "one file twice",
        "a coarser copy",
        "oversampled",
        "classes reversed",
        "inputs lost",
    ],
)
def test_a_faulty_set_up_is_named_and_cannot_pass(tmp_path, model, sides, warning):
    found = audit(tmp_path, model, *sides, references=0, **LENIENT)
    assert warning in found.reason["loss"]
    assert found.attrs["verdict"] == "inconclusive"


def test_a_sound_set_up_raises_no_warning(tmp_path):
    sides = [side.assign(id=side.index) for side in people(300)]
    model = LogisticRegression().fit(sides[0][["age"]], sides[0].income)
    for found in (
        audit(tmp_path, MODEL, *ROWS, references=0, **LENIENT),
        audit(tmp_path, model, *sides, label="income", references=0, **LENIENT),
        audit(tmp_path, predictions(600, gap=0).round(1), **LENIENT),
        audit(
            tmp_path,
            predictions(300, gap=0, classes=range(40)).assign(label=np.arange(300) // 2 % 40),
            **LENIENT,
        ),
    ):
        assert found.attrs["verdict"] == "pass", found.reason["loss"]


def test_predictions_show_a_difference_in_the_mix_of_classes(tmp_path):
    table = predictions(1500, gap=0)
    found = audit(tmp_path, table[(table.member == 1) | (table.label == "cat")])
    assert "differ in kind" in found.reason["loss"]


def test_the_baseline_finds_each_kind_of_difference_and_covers_chance_without_one():
    members, labels = np.arange(1000) < 500, np.zeros(1000, int)
    draws = np.random.default_rng(0)
    noise = draws.normal(size=(1000, 5))
    for inputs in (
        noise + 0.5 * members[:, None],
        noise * (1 + members[:, None]),
        pd.DataFrame(noise).mask(members[:, None] & (draws.random(noise.shape) < 0.2)),
        pd.DataFrame({"day": pd.date_range("2020", periods=1000)}),
        pd.DataFrame({"day": pd.date_range("2020", periods=1000).astype(str)}),
        pd.DataFrame({"town": np.where(members & (noise[:, 0] > 0), "Aix", "Bern")}),
    ):
        assert model_free_auc(inputs, labels, members, 0).low > 0.6
    chance = [model_free_auc(draws.normal(size=(1000, 5)), labels, members, seed) for seed in range(40)]
    assert sum(found.low < 0.5 < found.high for found in chance) >= 35
