"""Answers of an ordinary shape that is not one score for each row and class."""

import pytest
import torch
from scipy import special
from sklearn.base import clone
from sklearn.ensemble import StackingClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC, NuSVC

from tests.models.asked import halves, noisy, read


@pytest.mark.parametrize(
    ("classes", "model"),
    [
        (2, lambda rows: rows[:, :1].squeeze()),
        (3, lambda rows: rows[:, :3].squeeze()),
        (3, lambda rows: {"logits": rows[:, :3].squeeze().tolist()}),
        (2, lambda rows: (rows[:, :1].squeeze(), rows.mean())),
        (3, lambda rows: torch.tensor(rows[:, :3]).squeeze().softmax(1)),
    ],
)
def test_a_last_batch_of_one_row_may_be_squeezed(classes, model):
    sides = halves(*noisy(classes, 65))
    whole, batched = (read(model, *sides, batch_size=size).probabilities for size in (65, 64))
    assert batched == pytest.approx(whole)


@pytest.mark.parametrize("classes", [3, 4])
@pytest.mark.parametrize(
    "build",
    [
        lambda shape: SVC(decision_function_shape=shape),
        lambda shape: make_pipeline(StandardScaler(), NuSVC(decision_function_shape=shape)),
        lambda shape: GridSearchCV(SVC(decision_function_shape=shape), {"C": [1]}, cv=2),
        lambda shape: StackingClassifier([("first", SVC(decision_function_shape="ovo"))], LinearSVC(), cv=2),
    ],
)
def test_scores_of_pairs_become_scores_of_classes(classes, build):
    inputs, labels = noisy(classes, 200, 0.3)
    sides = halves(inputs, labels)
    pairwise, by_class = (clone(build(shape)).fit(*sides[0]) for shape in ("ovo", "ovr"))
    before = pairwise.decision_function(inputs)
    expected = special.softmax(by_class.decision_function(inputs), 1)
    assert read(pairwise, *sides).probabilities == pytest.approx(expected, abs=1e-5)
    assert (pairwise.decision_function(inputs) == before).all()
