import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from scipy import special
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from torch import nn
from torch.utils.data import TensorDataset

from leakgrid import InputError
from tests.audited import audit, digit_rows, loss_auc, people, true_auc

pytestmark = pytest.mark.usefixtures("unreported")
ROWS = digit_rows(103)
MODEL = LogisticRegression(C=30, max_iter=300).fit(*ROWS[0])
AUC = pytest.approx(true_auc(MODEL, *ROWS), abs=1e-3)
WORDS = np.array(["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"])


def network():
    layer = nn.Linear(64, 10)
    layer.load_state_dict({"weight": torch.tensor(MODEL.coef_), "bias": torch.tensor(MODEL.intercept_)})
    return nn.Sequential(nn.Flatten(), nn.Dropout(0.9), layer)


FORMS = {
    "estimator": MODEL,
    "method": MODEL.predict_proba,
    "probabilities": lambda rows: MODEL.predict_proba(rows),
    "logits": lambda rows: MODEL.decision_function(rows),
    "log-probabilities": lambda rows: MODEL.predict_log_proba(rows).tolist(),
    "named columns": lambda rows: pd.DataFrame(
        MODEL.predict_proba(rows)[:, ::-1], columns=list("9876543210")
    ),
    "mappings": lambda rows: [dict(enumerate(scores)) for scores in MODEL.predict_proba(rows)],
    "named outputs": lambda rows: {"hidden": rows, "logits": MODEL.decision_function(rows)},
    "module": network(),
    "module with softmax": nn.Sequential(network(), nn.Softmax(1)).double(),
}


@pytest.mark.parametrize("form", FORMS)
def test_one_model_in_any_form_gets_the_same_audit(tmp_path, form):
    assert loss_auc(tmp_path, FORMS[form], *ROWS, batch_size=64) == AUC


def test_a_module_is_left_as_it_was_and_a_callable_gets_tensors_from_tensors(tmp_path):
    module, tensors = network(), [TensorDataset(*map(torch.tensor, side)) for side in ROWS]
    assert loss_auc(tmp_path, module, *tensors) == AUC
    assert all(layer.training for layer in module.modules())
    assert loss_auc(tmp_path, lambda rows: module.eval()(rows.flatten(1)), *tensors) == AUC


@pytest.mark.gpu
def test_a_module_is_asked_on_its_own_device(tmp_path):
    images = [(inputs.reshape(-1, 1, 8, 8), labels) for inputs, labels in ROWS]
    found = audit(tmp_path, network().cuda(), *images, inversion_queries=2000)
    assert found.auc["loss"] == AUC
    assert found.status["mi-face"] == "ok"


def test_labels_are_names_and_not_column_numbers(tmp_path):
    for names in (np.arange(10) * 3 + 1, np.sort(WORDS)):
        renamed = [(inputs, names[labels]) for inputs, labels in ROWS]
        assert loss_auc(tmp_path, FORMS["probabilities"], *renamed) == AUC
    worded = [(inputs, WORDS[labels]) for inputs, labels in ROWS]
    for model in (FORMS["probabilities"], MODEL):
        assert loss_auc(tmp_path, model, *worded, classes=WORDS) == AUC
    assert audit(tmp_path, MODEL, *worded, classes=WORDS, references=2).status["lira"] == "ok"


def test_two_classes_may_have_one_score_or_a_label(tmp_path):
    rows = [(inputs, labels > 4) for inputs, labels in ROWS]
    model = LogisticRegression(C=30, max_iter=300).fit(*rows[0])
    for form in (lambda x: model.predict_proba(x)[:, 1], lambda x: model.decision_function(x)[:, None]):
        assert loss_auc(tmp_path, form, *rows) == pytest.approx(true_auc(model, *rows), abs=1e-3)
    gap = model.score(*rows[0]) - model.score(*rows[1])
    assert loss_auc(tmp_path, lambda x: model.predict(x), *rows) == pytest.approx(0.5 + gap / 2)
    assert audit(tmp_path, model, *rows, outputs="labels", references=0).access["loss"] == "labels"


def test_an_estimator_without_probabilities_and_one_that_reads_text(tmp_path):
    assert loss_auc(tmp_path, LinearSVC().fit(*ROWS[0]), *ROWS) > 0.55
    draws = np.random.default_rng(0)
    texts = [" ".join(f"w{word}" for word in draws.integers(2000, size=8)) for _ in range(200)]
    sides = [(texts[part], draws.integers(2, size=100)) for part in (slice(100), slice(100, None))]
    pipeline = make_pipeline(CountVectorizer(), LogisticRegression()).fit(*sides[0])
    assert audit(tmp_path, pipeline, *sides, references=2).auc["lira"] > 0.9


def nan_for_one(rows):
    return np.where((rows == ROWS[1][0][5]).all(1, keepdims=True), np.nan, MODEL.predict_proba(rows))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (nan_for_one, {}, "non-members, row 5: a score is nan"),
        (FORMS["logits"], {"outputs": "probabilities"}, "members, row 0: a score is"),
        (FORMS["probabilities"], {"outputs": "logits"}, "the scores are probabilities"),
        (FORMS["probabilities"], {"outputs": "labels"}, "declared as labels"),
        (lambda rows: 100 * MODEL.predict_proba(rows), {}, "not probabilities"),
        (lambda rows: special.expit(MODEL.decision_function(rows)), {}, "add up to"),
        (lambda rows: MODEL.predict_proba(rows)[1:], {}, "must give 206 rows"),
        (lambda rows: MODEL.decision_function(rows)[:, :4], {}, "scores 4 classes.*--classes"),
        (lambda rows: {"a": rows, "b": rows}, {}, "--output-name"),
        (lambda rows: 1 / 0, {}, "ZeroDivisionError"),
        (lambda rows: None, {}, "must give 206 rows"),
        (LogisticRegression(), {}, "fitted"),
        (LinearRegression().fit(*ROWS[0]), {"outputs": "logits"}, "no method that gives logits"),
        ("model.joblib", {}, "is a pickle"),
        ("127.0.0.1:8080/predict", {}, "begins with http"),
        (MODEL, {"max": 0.6}, "METRIC=VALUE"),
        (42, {}, "not int"),
        (MODEL, {"refrences": 4}, "nearest: references"),
        (MODEL, {"references": 3}, "--references cannot be 3"),
        (MODEL, {"timeout": 3}, "not behind HTTP"),
        (network(), {"references": 4}, "need --train"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_of_the_model_or_its_options_is_named(tmp_path, model, options, message):
    with pytest.raises(InputError, match=message):
        audit(tmp_path, model, *ROWS, **options)
    assert not (tmp_path / "out").exists()


def saved(folder, model):
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


@pytest.mark.parametrize("zipmap", [True, False])
def test_a_classifier_exported_from_scikit_learn(tmp_path, zipmap):
    path = saved(tmp_path, to_onnx(MODEL, ROWS[0][0][:1], options={"zipmap": zipmap}))
    assert loss_auc(tmp_path, path, *ROWS) == AUC


def test_a_pipeline_and_its_export_read_tables_by_column_name(tmp_path):
    sides = people()
    pairs = [(side.drop(columns="income"), side.income) for side in sides]
    columns = make_column_transformer(
        (OneHotEncoder(), ["town"]), (StandardScaler(), ["age", "hours worked"])
    )
    pipeline = make_pipeline(columns, LogisticRegression()).fit(*pairs[0])
    sides[0].iloc[:, ::-1].to_csv(members := tmp_path / "in.csv", sep=";", decimal=",")
    sides[1].to_parquet(non_members := tmp_path / "out.parquet")
    for model in (
        pipeline,
        saved(tmp_path, to_onnx(pipeline, pairs[0][0][:1].astype({"age": "f", "hours worked": "f"}))),
    ):
        found = loss_auc(tmp_path, model, members, non_members, label="Income")
        assert found == pytest.approx(true_auc(pipeline, *pairs), abs=1e-3)


def picture_model(shape):
    weights = [
        numpy_helper.from_array(values.astype(np.float32), name)
        for name, values in (("w", MODEL.coef_.T), ("b", MODEL.intercept_))
    ]
    graph = helper.make_graph(
        [helper.make_node("Flatten", ["x"], ["f"]), helper.make_node("Gemm", ["f", "w", "b"], ["y"])],
        "digits",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [shape[0], 10])],
        weights,
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


@pytest.mark.parametrize("shape", [("rows", 1, 8, 8), (1, 8, 8, 1), (50, 64)])
def test_image_folders_and_bytes_reach_a_graph_of_any_layout(tmp_path, shape):
    model, auc = saved(tmp_path, picture_model(shape)), pytest.approx(true_auc(MODEL, *ROWS), abs=5e-3)
    for side, (inputs, labels) in zip(("in", "ex"), ROWS, strict=True):
        pixels = (255 * inputs).round().astype(np.uint8).reshape(-1, 8, 8)
        np.savez(tmp_path / side, images=pixels, labels=labels)
        for row, label in enumerate(labels):
            (tmp_path / side / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels[row]).save(tmp_path / side / str(label) / f"{row}.png")
    assert loss_auc(tmp_path, model, tmp_path / "in", tmp_path / "ex", inversion_queries=0) == auc
    arrays = tmp_path / "in.npz", tmp_path / "ex.npz"
    assert loss_auc(tmp_path, model, *arrays, pixels="0..1", inversion_queries=0) == auc
    with pytest.raises(InputError, match="holds bytes, and the model takes floats"):
        audit(tmp_path, model, *arrays)


def test_a_graph_that_is_broken_or_does_not_fit_is_named(tmp_path):
    with pytest.raises(InputError, match=r"takes rows shaped \(1, 8, 8\), but the data's are \(60,\)"):
        audit(tmp_path, saved(tmp_path, picture_model((1, 1, 8, 8))), *[(x[:, :60], y) for x, y in ROWS])
    (tmp_path / "model.onnx").write_bytes(b"version https://git-lfs")
    with pytest.raises(InputError, match="cannot be read as an ONNX"):
        audit(tmp_path, tmp_path / "model.onnx", *ROWS)
