"""Answers are read rightly, or refused."""

from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, reject, settings
from hypothesis import strategies as st
from scipy import special
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.svm import SVC

from leakgrid import InputError
from leakgrid.models.answer_cache import AnswerCache
from leakgrid.models.outputs.replies import as_answers
from tests.models.asked import exported, halves, noisy, read

NAMES = np.array(["ant", "bee", "cow"])
X, Y = noisy(3)
SIDES = halves(X, NAMES[Y])
TWO = halves(X, NAMES[Y % 2])
RARE = halves(X, X[:, 0] > 1)
LOWEST = np.sort(LogisticRegression(C=1e-3).fit(*RARE[0]).predict_proba(X)[:, 1])[6]
Outputs = namedtuple("Outputs", ["hidden", "logits"])
seeded = settings(max_examples=200, derandomize=True, database=None, deadline=None)


def scores(rows):
    return special.softmax(rows[:, :3].astype(float), 1)


def top(rows):
    return NAMES[rows[:, :3].argmax(1)]


def ranked(rows):
    return [
        (NAMES[order].tolist(), row[order].tolist()) for row in scores(rows) for order in [(-row).argsort()]
    ]


FORMS = {
    "features, then logits": lambda rows: (rows, rows[:, :3]),
    "logits, then features": lambda rows: [rows[:, :3], rows],
    "loss, logits, nothing": lambda rows: (np.float32(0.3), rows[:, :3], None),
    "logits and probabilities": lambda rows: (rows[:, :3], scores(rows)),
    "named tuple": lambda rows: Outputs(-rows[:, :3], rows[:, :3]),
    "labels, then scores": lambda rows: (top(rows), scores(rows)),
    "in another order than its labels": lambda rows: {
        "label": top(rows),
        "scores": scores(rows)[:, [2, 0, 1]],
    },
    "a confidence beside logits": lambda rows: {"probability": scores(rows).max(1), "logits": rows[:, :3]},
    "prefixed": lambda rows: pd.DataFrame(scores(rows), columns=["p_ant", "p_bee", "p_cow"]).iloc[:, ::-1],
    "a label beside named scores": lambda rows: pd.DataFrame(scores(rows), columns=NAMES).assign(
        label=top(rows)
    ),
    "ranked lists": lambda rows: [{"classes": names, "scores": row} for names, row in ranked(rows)],
    "ranked records": lambda rows: [
        [{"label": name, "score": score} for name, score in zip(*row, strict=True)] for row in ranked(rows)
    ],
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("batch_size", [3, 400])
def test_scores_are_found_among_other_outputs_and_put_in_order(form, batch_size):
    rows = 42 if batch_size == 3 else 400
    found = read(FORMS[form], *halves(X[:rows], NAMES[Y[:rows]]), batch_size=batch_size)
    np.testing.assert_allclose(found.probabilities[:, np.argsort(found.classes)], scores(X[:rows]), atol=1e-6)


def test_a_tuple_s_outputs_are_named_by_their_places():
    def model(rows):
        return rows[:, 3:], rows[:, :3]

    with pytest.raises(InputError, match="the outputs '0', '1'; name that of the scores"):
        read(model, *SIDES)
    np.testing.assert_allclose(read(model, *SIDES, output_name="1").probabilities, scores(X))


@pytest.mark.parametrize("names", [NAMES, np.arange(3)])
def test_a_top_label_gets_its_confidence_and_the_others_the_rest(names):
    def model(rows):
        return [{"label": names[row.argmax()], "score": row.max()} for row in scores(rows)]

    found = read(model, *halves(X, names[Y])).probabilities
    np.testing.assert_array_equal(found.argmax(1), scores(X).argmax(1))
    np.testing.assert_allclose(found.max(1), scores(X).max(1))
    np.testing.assert_allclose(found.sum(1), 1)


@pytest.mark.parametrize(
    ("threshold", "whose"), [(0.5, "label"), (0.5, "second"), (0.5, "first"), (0.8, "label"), (0.2, "second")]
)
def test_one_score_beside_one_of_two_labels_may_be_any_class_s(threshold, whose):
    def model(rows):
        second = special.expit(rows[:, 0])
        label = second > threshold
        score = {"label": np.where(label, second, 1 - second), "second": second, "first": 1 - second}[whose]
        return {"label": NAMES[label.astype(int)], "score": score}

    np.testing.assert_allclose(read(model, *TWO).probabilities[:, 1], special.expit(X[:, 0]), atol=1e-6)


def test_a_label_that_is_no_class_is_ignored_only_if_the_score_is_not_its_own():
    def model(rows, score):
        return {"label": np.where(rows[:, 0] > 0, "spam", "ham"), "score": special.expit(score(rows[:, 0]))}

    found = read(lambda rows: model(rows, np.asarray), *TWO)
    np.testing.assert_allclose(found.probabilities[:, 1], special.expit(X[:, 0]), atol=1e-6)
    with pytest.raises(InputError, match="is not a label"):
        read(lambda rows: model(rows, np.abs), *TWO)


def test_a_label_beside_the_score_survives_the_journal(tmp_path):
    cache, keys = AnswerCache(tmp_path), np.arange(2, dtype=np.uint64)
    cache.add(keys, as_answers([{"label": "ant", "score": 0.9}, {"label": "bee", "score": 0.8}], 2))
    cache.save()
    found = AnswerCache(tmp_path).answers(keys).converted("probabilities", ["ant", "bee"], str)
    np.testing.assert_allclose(found, [[0.9, 0.1], [0.2, 0.8]])


PAIRWISE = SVC(decision_function_shape="ovo").fit(*SIDES[0])


@pytest.mark.parametrize(
    ("model", "sides"),
    [
        (lambda rows: {"label": PAIRWISE.predict(rows), "scores": PAIRWISE.decision_function(rows)}, SIDES),
        (lambda rows: {"label": top(rows), "scores": rows[:, 3:]}, SIDES),
        (lambda rows: {"label": NAMES[(rows[:, 0] > -1) * 1], "score": 50 + 9 * abs(rows[:, 0] + 1)}, TWO),
    ],
    ids=["one against one", "features", "per cent"],
)
def test_scores_that_contradict_the_model_s_own_labels_are_refused(model, sides):
    with pytest.raises(InputError, match="contradict its own labels"):
        read(model, *sides)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_threshold_or_a_calibration_is_no_contradiction():
    for model, sides in (
        (FixedThresholdClassifier(LogisticRegression(), threshold=0.1), TWO),
        (FixedThresholdClassifier(LogisticRegression(C=1e-3), threshold=LOWEST), RARE),
        (SVC(probability=True, class_weight="balanced", random_state=0), SIDES),
    ):
        found = read(model.fit(*sides[0]), *sides)
        np.testing.assert_allclose(found.probabilities, model.predict_proba(X), atol=1e-6)
        assert found.warning is None


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_graph_s_scores_follow_its_labels(tmp_path):
    model = SVC().fit(*TWO[0])
    for outputs in (None, "labels"):
        found = read(exported(tmp_path, model, X), *TWO, outputs=outputs)
        np.testing.assert_array_equal(NAMES[found.probabilities.argmax(1)], model.predict(X))


def test_a_long_sum_in_float32_is_still_a_probability():
    found = read(lambda rows: np.where(rows[:, :1] > 0, [-2e-5, 1.00002], [0.7, 0.3]), *TWO)
    np.testing.assert_array_equal(found.probabilities[:, 0], np.where(X[:, 0] > 0, 0, 0.7))


KEYS = st.sampled_from(["label", "score", "classes", "logits", "ant", "bee", "0", "1", ""])
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.floats(0, 1) | KEYS
JSON = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=6
)
ALIKE = st.one_of(
    st.lists(row, min_size=2, max_size=2)
    for row in (
        JSON,
        st.lists(LEAVES, min_size=2, max_size=2),
        st.fixed_dictionaries({"label": JSON, "score": JSON}),
    )
)


@settings(seeded, max_examples=50, suppress_health_check=[HealthCheck.filter_too_much])
@given(JSON | ALIKE, st.sampled_from([None, None, "labels", "logits", "probabilities"]))
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_any_reply_gives_probabilities_for_every_row_or_an_input_error(reply, kind):
    try:
        answers = as_answers(reply, 2, classes=2)
        kind = kind or answers.kind()
        classes = answers.class_names(kind, NAMES[:2])
        found = answers.probabilities(kind, classes, str)
        answers.contradiction(kind, found, classes)
    except InputError:
        reject()  # Hypothesis fails the test if none of the replies can be read.
    assert found.shape == (2, len(classes))
    assert ((found >= 0) & (found <= 1)).all()


@seeded
@given(st.lists(st.floats(0, 1), min_size=1, max_size=5), st.data())
def test_scores_by_class_keep_their_class_in_any_order_of_keys(first, data):
    rows = [dict(data.draw(st.permutations([("ant", score), ("bee", 1 - score)]))) for score in first]
    found = as_answers(rows, len(rows)).converted("probabilities", ["ant", "bee"], str)
    assert found[:, 0].tolist() == first
