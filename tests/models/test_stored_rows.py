from functools import partial

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from lightgbm import LGBMClassifier
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA, KernelPCA
from sklearn.ensemble import BaggingClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.impute import KNNImputer
from sklearn.kernel_approximation import Nystroem, RBFSampler
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer, StandardScaler
from sklearn.semi_supervised import LabelSpreading
from sklearn.svm import SVC, LinearSVC
from torch import nn
from xgboost import XGBClassifier

from leakgrid.models.loading import in_memory, open_file
from tests.audited import audit
from tests.models.asked import exported, halves, noisy

pytestmark = [pytest.mark.usefixtures("unreported"), pytest.mark.filterwarnings("ignore")]
X, Y = noisy(rows=100)
X = 3 * X + 10
LINEAR = LogisticRegression().fit(X, Y)
NEIGHBOURS = KNeighborsClassifier().fit(X, Y)


def held(model, members=X):
    return in_memory(model, None, False).stored_rows(members)


class Memoriser(ClassifierMixin, BaseEstimator):
    def fit(self, inputs, labels):
        self.seen_, self.classes_ = inputs[::3], np.unique(labels)
        return self

    def predict(self, inputs):
        return np.zeros(inputs.shape[0])


def after(step, model=LINEAR):
    return make_pipeline(step, model)


KEEPING = {
    "neighbours": after(PCA(3), NEIGHBOURS),
    "support vectors": after(StandardScaler(), SVC()),
    "Gaussian process": GaussianProcessClassifier(optimizer=None),
    "Nystroem": after(Nystroem(n_components=3)),
    "kernel PCA": after(KernelPCA(3)),
    "label spreading": LabelSpreading(),
    "imputer": after(KNNImputer()),
    "ensemble": BaggingClassifier(NEIGHBOURS, 2),
    "calibrator": CalibratedClassifierCV(SVC(), cv=2),
    "search": GridSearchCV(NEIGHBOURS, {"n_neighbors": [3]}, cv=2),
    "own": after(StandardScaler(), Memoriser()),
}
FORGETTING = {
    "logistic": after(QuantileTransformer(n_quantiles=10)),
    "linear SVM": after(StandardScaler(), LinearSVC()),
    "Bayes": GaussianNB(),
    "forest": RandomForestClassifier(5, oob_score=True, random_state=0),
    "boosting": HistGradientBoostingClassifier(max_iter=3),
    "XGBoost": XGBClassifier(n_estimators=3, n_jobs=1),
    "LightGBM": LGBMClassifier(n_estimators=3, verbose=-1, n_jobs=1),
    "MLP": after(StandardScaler(), MLPClassifier(max_iter=5, random_state=0)),
    "centroids": after(KMeans(6, random_state=0)),
    "random features": after(RBFSampler(random_state=0)),
}


@pytest.mark.parametrize("name", KEEPING | FORGETTING)
def test_only_an_estimator_that_keeps_rows_is_said_to(name):
    model = clone((KEEPING | FORGETTING)[name]).fit(X, Y)
    assert bool(held(model)) == bool(held(lambda rows: model.predict(rows))) == (name in KEEPING)


@pytest.mark.parametrize("model", [SVC(), Memoriser()], ids=["support vectors", "own"])
def test_rows_are_found_in_any_form(model):
    assert held(model.fit(sparse.csr_matrix(X), Y), sparse.csr_matrix(X))
    assert held(model.fit(table := pd.DataFrame(X, columns=list("abcdef")), Y), table)


def test_quantiles_of_coarse_data_are_nobody_s_rows():
    ratings = np.repeat(np.arange(1.0, 101)[:, None] % 7, 6, axis=1)
    assert held(after(QuantileTransformer(n_quantiles=50), GaussianNB()).fit(ratings, Y), ratings) is None


class Service:
    def answer(self, rows):
        return NEIGHBOURS.predict_proba(rows)


def by_distance(rows):
    return Y[((rows[:, None] - X) ** 2).sum(2).argmin(1)]


def beside_the_data(rows):
    return LINEAR.predict_proba(rows - X.mean(0))


def test_a_callable_holds_what_its_code_uses():
    words = pd.DataFrame({"town": [f"town {n}" for n in range(100)], "size": X[:, 0]})
    labelled = words.assign(label=Y)
    for model in (NEIGHBOURS.predict, Service().answer, partial(map, NEIGHBOURS.predict), by_distance):
        assert held(model)
    assert held(lambda rows: rows.merge(labelled).label, words)
    assert held(beside_the_data) is None


@pytest.mark.parametrize("name", ["neighbours", "support vectors", "Bayes", "forest", "MLP"])
def test_a_graph_keeps_what_its_estimator_did(tmp_path, name):
    path = exported(tmp_path, clone((KEEPING | FORGETTING)[name]).fit(X, Y), X)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "model.ort"), 4
    session = onnxruntime.InferenceSession(path, options)
    for model in (open_file(path), open_file(tmp_path / "model.ort"), lambda rows: session.run(None, rows)):
        assert bool(held(model)) == (name in KEEPING)
    assert "may" not in (held(open_file(path)) or "")


class Prototypes(nn.Module):
    def __init__(self, prepare, keep):
        super().__init__()
        self.prepare, self.bank = prepare, keep(prepare(torch.tensor(X)).detach())

    def forward(self, rows):
        return torch.cdist(self.prepare(rows), self.bank.float())[:, :2]


def test_a_module_keeps_rows_as_they_are_or_as_its_layers_prepare_them():
    torch.manual_seed(0)
    for prepare, keep in (
        (nn.Identity(), nn.Parameter),
        (nn.Identity(), torch.Tensor.half),
        (nn.Linear(6, 9), nn.Buffer),
    ):
        assert "has a table" in held(Prototypes(prepare, keep))
    assert held(Prototypes(nn.Linear(6, 9), torch.randn_like)) is None
    assert held(nn.Sequential(nn.Linear(6, 100), nn.BatchNorm1d(100), nn.Linear(100, 2))) is None
    assert (
        held(nn.Sequential(nn.Embedding(100, 2, _freeze=True), nn.Flatten()), np.arange(100)[:, None]) is None
    )


def test_such_a_model_passes_only_if_nobody_gets_it(tmp_path):
    sides = halves(*noisy())
    model = KNeighborsClassifier(100).fit(*sides[0])
    lenient = {"max": {"auc": 0.9}, "accept_loss_only": True, "references": 0}
    assert audit(tmp_path, model, *sides, **lenient).attrs["verdict"] == "fail"
    assert audit(tmp_path, model, *sides, release="answers", **lenient).attrs["verdict"] == "pass"
