"""A model that lists its members' values holds them. One that lists common values does not."""

import hashlib
import zlib

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    KBinsDiscretizer,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    QuantileTransformer,
    StandardScaler,
    TargetEncoder,
)
from xgboost import XGBClassifier

from leakgrid.targets.given.loaded import LoadedModel
from leakgrid.targets.given.target import Given
from tests.audited import audit
from tests.models.asked import exported, noisy

pytestmark = [pytest.mark.usefixtures("unreported"), pytest.mark.filterwarnings("ignore")]
X, Y = noisy(rows=600)
DRAWS = np.random.default_rng(0)
NUMBERS = DRAWS.choice(10**9, 600, replace=False)
WORDS = [" ".join(DRAWS.choice([f"word{n}" for n in range(200)], 12)) for _ in range(600)]
TABLE = pd.DataFrame(
    {
        "size": X[:, 0].astype(float),
        "age": DRAWS.integers(18, 80, 600),
        "number": NUMBERS,
        "mail": [f"User{n}@clinic.example" for n in NUMBERS],
        "few_mails": [f"user{n}@clinic.example" if n % 8 == 0 else "unknown" for n in NUMBERS],
        "patient": [f"P {n}" for n in NUMBERS[np.arange(600) // 10]],
        "born": pd.Timestamp("1940-01-01") + pd.to_timedelta(NUMBERS % 20_000, "D"),
        "country": [f"country {n}" for n in DRAWS.zipf(1.6, 600) % 40],
        "town": [f"town {n}" for n in DRAWS.integers(80, size=600)],
        "words": WORDS,
        "notes": [
            f"{words} case{n}" if n % 8 == 0 else words for words, n in zip(WORDS, NUMBERS, strict=True)
        ],
    }
)


class Counts(TransformerMixin, BaseEstimator):
    def __init__(self, key):
        self.key = key

    def fit(self, cells, labels=None):
        self.seen_ = dict.fromkeys(map(self.key, cells), 1)
        return self

    def transform(self, cells):
        return np.array([[self.seen_.get(self.key(cell), 0)] for cell in cells])


def held(folder, model, table=TABLE, labels=Y):
    given = Given(source=model, members=(table[:300], labels[:300]), non_members=(table[300:], labels[300:]))
    return str(LoadedModel(given, 0, folder, "cpu").stored_rows or "")


def fitted(step, columns):
    steps = make_column_transformer((step, columns)), LogisticRegression(max_iter=5)
    return make_pipeline(*steps).fit(TABLE[:300], Y[:300])


def one_hot(**settings):
    return OneHotEncoder(handle_unknown="ignore", **settings)


LISTING = {
    "one-hot": (one_hot(), ["mail"]),
    "infrequent": (one_hot(min_frequency=10), ["mail"]),
    "ordinal": (OrdinalEncoder(), ["number"]),
    "target": (TargetEncoder(), ["patient"]),
    "dates": (one_hot(), ["born"]),
    "mostly unknown": (one_hot(), ["few_mails"]),
    "among common words": (CountVectorizer(), "notes"),
    "split and lower-cased": (CountVectorizer(), "mail"),
    "numbers as text": (Counts(str), "number"),
    "prefixed": (Counts("patient={}".format), "patient"),
    "hashed": (Counts(lambda mail: hashlib.sha256(mail.lower().encode()).hexdigest()[:12]), "mail"),
    "digests": (Counts(lambda mail: hashlib.md5(mail.encode()).digest()), "mail"),
    "checksums": (Counts(lambda mail: zlib.crc32(mail.encode())), "mail"),
    "quantiles": (QuantileTransformer(), ["size"]),
    "scaled quantiles": (make_pipeline(StandardScaler(), QuantileTransformer()), ["size"]),
    "nearly as many quantiles": (QuantileTransformer(n_quantiles=200), ["size"]),
}
SOUND = {
    "categories": (one_hot(), ["country", "town", "age"]),
    "target of towns": (TargetEncoder(), ["town"]),
    "common words": (CountVectorizer(), "words"),
    "frequent words": (CountVectorizer(min_df=3), "notes"),
    "scaler": (MinMaxScaler(), ["size", "number"]),
    "bins": (KBinsDiscretizer(20), ["size", "number"]),
    "few quantiles": (QuantileTransformer(n_quantiles=24), ["size", "number"]),
    "quantiles of ages": (QuantileTransformer(), ["age"]),
    "everybody's": (one_hot(categories=[sorted(TABLE.mail)]), ["mail"]),
}


@pytest.mark.parametrize("name", LISTING | SOUND)
def test_a_step_holds_members_if_its_values_tell_them_from_others(tmp_path, name):
    model = fitted(*(LISTING | SOUND)[name])
    assert bool(held(tmp_path, model)) == (name in LISTING)
    assert bool(held(tmp_path, lambda rows: model.predict_proba(rows))) == (name in LISTING)


@pytest.mark.parametrize(
    "model",
    [
        LGBMClassifier(n_estimators=3, verbose=-1, n_jobs=1),
        XGBClassifier(n_estimators=3, n_jobs=1, enable_categorical=True),
        HistGradientBoostingClassifier(max_iter=3),
    ],
)
def test_a_booster_holds_its_categories_but_not_its_thresholds(tmp_path, model):
    for column in "town", "patient":
        table = TABLE[["size", "number", column]]
        model.fit(table[:300].astype({column: "category"}), Y[:300])
        assert bool(held(tmp_path, model, table.astype({column: "category"}))) == (column == "patient")


@pytest.mark.parametrize("column", ["country", "town", "mail", "number"])
def test_values_that_a_booster_never_saw_tell_though_it_gets_them_as_gaps(tmp_path, column):
    table = TABLE[["size", column]].assign(label=Y)
    members = table[:300].drop(columns="label").astype({column: "category"})
    model = LGBMClassifier(n_estimators=3, verbose=-1, n_jobs=1).fit(members, Y[:300])
    table[:300].to_csv(tmp_path / "a.csv", index=False)
    table[300:].to_csv(tmp_path / "b.csv", index=False)
    given = Given(source=model, members=tmp_path / "a.csv", non_members=tmp_path / "b.csv")
    assert bool(LoadedModel(given, 0, tmp_path, "cpu").stored_rows) == (column in ("mail", "number"))


def test_lightgbm_holds_numbers_that_it_takes_as_categories(tmp_path):
    rows = np.column_stack([X, NUMBERS[np.arange(600) // 5] % 10**5])
    model = LGBMClassifier(n_estimators=3, verbose=-1, n_jobs=1, min_child_samples=2)
    assert "60 of their values" in held(
        tmp_path, model.fit(rows[:300], Y[:300], categorical_feature=[6]), rows
    )


def test_quantiles_of_the_targets_count(tmp_path):
    model = TransformedTargetRegressor(Ridge(), transformer=QuantileTransformer())
    assert "the label" in held(tmp_path, model.fit(X[:300, 1:], X[:300, 0]), X[:, 1:], X[:, 0])


def test_a_graph_holds_its_vocabulary_but_not_its_thresholds(tmp_path):
    for column in "town", "mail":
        table = TABLE[["size", column]].astype({"size": "float32", column: object})
        steps = make_column_transformer((one_hot(), [column]), remainder="passthrough")
        model = make_pipeline(steps, RandomForestClassifier(5)).fit(table[:300], Y[:300])
        assert bool(held(tmp_path, exported(tmp_path, model, table), table)) == (column == "mail")


def test_such_a_model_passes_only_if_nobody_gets_it(tmp_path):
    table = TABLE[["size", "mail"]]
    steps = make_column_transformer((one_hot(min_frequency=10), ["mail"]), remainder="passthrough")
    model = make_pipeline(steps, LogisticRegression()).fit(table[:300], Y[:300])
    sides = (table[:300], Y[:300]), (table[300:], Y[300:])
    lenient = {"max": {"auc": 0.9}, "accept_loss_only": True, "references": 0}
    assert audit(tmp_path, model, *sides, **lenient).attrs["verdict"] == "fail"
    assert audit(tmp_path, model, *sides, release="answers", **lenient).attrs["verdict"] == "pass"


class Keeps(TransformerMixin, BaseEstimator):
    def __init__(self, keep):
        self.keep = keep

    def fit(self, cells, labels=None):
        self.kept_ = self.keep(cells)
        return self

    def transform(self, cells):
        return np.zeros((len(cells), 1))


AMOUNTS = np.where(NUMBERS % 100 < 55, 0, np.exp(X[:, 0].astype(float)))


@pytest.mark.parametrize(
    ("cells", "step"),
    [
        (AMOUNTS, Keeps(lambda cells: np.quantile(cells, np.linspace(0, 1, 200)))),
        (NUMBERS, Keeps(lambda cells: dict(enumerate(map(int, cells))))),
        ([f"word{n % 25} word{n // 25}" for n in DRAWS.permutation(600)], Keeps("; ".join)),
        (TABLE["size"], Keeps(lambda cells: np.sort(cells - cells.mean()))),
        (np.exp(TABLE["size"]) + 1, Keeps(lambda cells: np.log(cells.to_numpy()))),
        (TABLE.mail.where(NUMBERS % 40 == 0, "none"), Keeps(set)),
    ],
    ids=["mostly zero", "values of a dict", "joined", "centred", "logarithms", "a few addresses"],
)
def test_values_are_found_in_other_forms(tmp_path, cells, step):
    table = TABLE[["age"]].assign(own=cells)
    model = make_pipeline(make_column_transformer((step, "own")), LogisticRegression())
    assert "'own'" in held(tmp_path, model.fit(table[:300], Y[:300]), table)
