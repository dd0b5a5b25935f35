"""A model gets the rows that its user's own code would give it."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from torch import nn
from xgboost import XGBClassifier

from leakgrid import InputError
from leakgrid.targets.given.loaded import LoadedModel
from leakgrid.targets.given.target import Given
from tests.audited import audit, people
from tests.models.asked import exported, halves, noisy, read

pytestmark = pytest.mark.usefixtures("unreported")
X, Y = noisy()
CODES = np.random.default_rng(0).choice(["007", "07", "7", "1.0", "12%", "NA", " padded"], 400)
CODES = np.where(Y == 1, "010", CODES)
TABLE = pd.DataFrame({"size": X[:, 0].round(), "code": CODES})
SPARSE = np.where(X > 0.3, X, 0)


def files(folder, table):
    for name, (inputs, labels) in zip("ab", halves(table, Y), strict=True):
        inputs.assign(label=labels).to_csv(folder / f"{name}.csv", index=False)
    return folder / "a.csv", folder / "b.csv"


def encoder(*steps):
    coded = make_pipeline(*steps, OneHotEncoder(handle_unknown="ignore"))
    return make_pipeline(
        make_column_transformer((coded, ["code"]), ("passthrough", ["size"])), LogisticRegression()
    )


@pytest.mark.parametrize("form", ["estimator", "imputer", "function", "graph"])
def test_text_keeps_the_spelling_that_the_model_learnt(tmp_path, form):
    steps = [SimpleImputer(strategy="most_frequent")] * (form == "imputer")
    given = model = encoder(*steps).fit(TABLE[:200], Y[:200])
    if form == "graph":
        given = exported(tmp_path, model, TABLE)
    found = read(
        (lambda rows: model.predict_proba(rows)) if form == "function" else given, *files(tmp_path, TABLE)
    )
    np.testing.assert_allclose(found.probabilities, model.predict_proba(TABLE), atol=1e-5)
    assert found.warning is None


def test_documents_of_digits_are_text_and_numbers_that_a_step_names_are_not(tmp_path):
    words = make_pipeline(CountVectorizer(), LogisticRegression()).fit(CODES, Y)
    found = read(words, *files(tmp_path, TABLE[["code"]]))
    np.testing.assert_allclose(found.probabilities, words.predict_proba(CODES))
    table = TABLE.assign(code=X[:, 1].round(2).astype(float))
    bands = encoder(FunctionTransformer(lambda rows: (rows > 0).map(str))).fit(table, Y)
    np.testing.assert_allclose(read(bands, *files(tmp_path, table)).probabilities, bands.predict_proba(table))


def test_leading_zeros_for_a_model_that_declares_nothing_block_a_pass(tmp_path):
    table = TABLE.assign(code=[f"{row % 20:03}" for row in range(400)])
    lenient = {"max": {"auc": 0.99}, "accept_loss_only": True, "references": 0}
    found = audit(tmp_path, lambda rows: rows["size"] / 3, *files(tmp_path, table), **lenient)
    assert found.attrs["verdict"] == "inconclusive"
    assert "'code' has leading zeros" in found.reason["loss"]


@pytest.mark.parametrize(
    "model",
    [
        XGBClassifier(n_estimators=5, enable_categorical=True, n_jobs=1),
        LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1),
        HistGradientBoostingClassifier(max_iter=5, categorical_features="from_dtype"),
    ],
    ids=lambda model: type(model).__name__,
)
def test_categories_keep_their_levels_in_memory_and_in_files(tmp_path, model):
    levels = sorted(set(CODES), reverse=True)
    table = TABLE.assign(
        code=pd.Categorical(CODES, levels), band=pd.Categorical(X[:, 1].clip(-1, 1).round().astype(int))
    )
    members, (others, labels) = halves(table, Y)
    expected = model.fit(*members).predict_proba(table)
    reordered = others.assign(code=others.code.cat.reorder_categories(levels[::-1]))
    for sides in ((members, (reordered, labels)), files(tmp_path, table)):
        np.testing.assert_allclose(read(model, *sides).probabilities, expected)


def test_joining_the_sides_keeps_the_types_of_the_members():
    members = pd.DataFrame(
        {
            "single": np.float32([0.5, 1.5]),
            "small": np.int8([1, 2]),
            "flag": [True, False],
            "gaps": pd.array([1, None], "Int64"),
            "day": pd.to_datetime(["2020-01-01", "2020-01-02"], utc=True),
            "level": pd.Categorical(["z", "a"], ["z", "a"], ordered=True),
            "whole": [1, 2],
        }
    )
    others = members.astype({"single": float, "small": int, "flag": int, "gaps": float})
    others = others.assign(day=others.day.dt.tz_convert("Asia/Tokyo"), level=["new", "a"], whole=[1.5, 2])
    seen = []
    read(lambda rows: seen.append(rows.sort_index()) or [0.4] * 4, (members, [0, 1]), (others, [0, 1]))
    expected = members.astype({"whole": float}).assign(level=members.level.cat.add_categories("new"))
    pd.testing.assert_frame_equal(seen[0][:2], expected)
    assert (list(seen[0].level[2:]), list(seen[0].whole[2:])) == (["new", "a"], [1.5, 2])


def test_a_step_of_the_user_s_own_gets_the_table_or_the_array_that_it_needs():
    class Own:
        classes_ = (0, 1)

        def __init__(self, pick):
            self.decision_function = pick

    for pick in (lambda rows: rows["size"], lambda rows: rows[:, 0].astype(float)):
        found = read(Own(pick), *halves(TABLE, Y))
        np.testing.assert_array_equal(found.probabilities.argmax(1), TABLE["size"] > 0)


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_array])
def test_sparse_rows_stay_sparse_for_the_model_and_its_references(tmp_path, kind):
    def train(inputs, labels):
        assert sparse.issparse(inputs)
        return XGBClassifier(n_estimators=5, n_jobs=1).fit(inputs, labels)

    sides = halves(kind(SPARSE), Y)
    found = audit(tmp_path, model := train(*sides[0]), *sides, train=train, references=2)
    assert found.member_accuracy["loss"] == model.score(*sides[0])
    assert set(found.status) == {"ok"}


def test_a_sparse_matrix_too_wide_to_be_dense_is_audited_and_its_overlap_found(tmp_path):
    columns = np.random.default_rng(0).integers(2**20, size=400 * 6, dtype=np.int32)
    wide = sparse.csr_matrix((X.ravel(), columns, np.arange(0, 2401, 6)), (400, 2**20))
    forest = RandomForestClassifier(2, max_depth=2, random_state=0).fit(wide[:200], Y[:200])
    found = audit(tmp_path, forest, (wide[:200], Y[:200]), (wide[100:], Y[100:]), references=0)
    assert "33% of the non-members are also among the members" in found.reason["loss"]


def test_a_network_gets_sparse_rows_as_dense_ones():
    network = nn.Linear(6, 2)
    found, expected = (read(network, *halves(rows, Y)) for rows in (sparse.csr_array(SPARSE), SPARSE))
    np.testing.assert_array_equal(found.probabilities, expected.probabilities)


LINEAR = LogisticRegression().fit(X, Y)


@pytest.mark.parametrize(
    ("model", "sides", "options", "flag"),
    [
        (LINEAR, halves(X, Y), {"output_name": "scores"}, "--output-name"),
        (lambda rows: rows[:, :2], halves(X, Y), {"output_name": "scores"}, "--output-name"),
        (LINEAR, halves(X, Y), {"label": "y"}, "--label"),
        (LINEAR, people(), {"label": "income", "columns": "a,b"}, "--columns"),
        (LINEAR, halves(X, Y), {"references": 0, "train": LINEAR.fit}, "--train"),
        (LINEAR, halves(X, Y), {"references": 0, "trained_on": 900}, "--trained-on"),
        (nn.Linear(6, 2), halves(X, Y), {"trained_on": 900}, "--trained-on"),
        (LINEAR, halves(X, Y), {"attacks": ["loss"], "references": 4}, "--references"),
        (LINEAR, halves(X, Y), {"attacks": ["stand-ins"], "train": LINEAR.fit}, "--train"),
        (LINEAR, halves(X, Y), {"image_size": 8}, "--image-size"),
        (LINEAR, halves(X, Y), {"inversion_queries": 5000}, "--inversion-queries"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_option_that_would_do_nothing_is_refused(tmp_path, model, sides, options, flag):
    with pytest.raises(InputError, match=f"{flag} cannot be used here"):
        audit(tmp_path, model, *sides, **options)


FLAGS = pd.Series(X[:, 1] > 0, dtype="boolean").mask(np.arange(400) % 7 == 0)
AS_OBJECTS = pd.Series(FLAGS.to_numpy(object, na_value=np.nan))
WORDED = FunctionTransformer(lambda cells: cells.fillna("unknown") == "unknown")


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        (LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1), FLAGS),
        (LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1), FLAGS.fillna(True)[:200].combine_first(FLAGS)),
        (LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1), AS_OBJECTS.astype("category")),
        (XGBClassifier(n_estimators=5, n_jobs=1), FLAGS),
        (encoder(), FLAGS),
        (encoder(), AS_OBJECTS),
        (encoder(), FLAGS.astype(object).where(FLAGS.notna(), None)),
        (encoder(SimpleImputer(strategy="most_frequent")), AS_OBJECTS),
        (encoder(WORDED), AS_OBJECTS),
    ],
)
def test_flags_with_gaps_come_from_a_file_as_the_model_learnt_them(tmp_path, model, flags):
    table = TABLE.assign(code=flags)
    model.fit(table[:200], Y[:200])
    members, non_members = files(tmp_path, table)
    given = Given(source=model, members=members, non_members=non_members)
    found = LoadedModel(given, 0, tmp_path, "cpu").data.predictions.probabilities
    assert found == pytest.approx(model.predict_proba(table), abs=1e-6)
