"""An exported model is the measured one, runs without leakgrid, and holds nothing that it must not."""

import json
import re
import shutil

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import safetensors.torch
import torch
from huggingface_hub import ModelCard
from torch import nn

import leakgrid
from leakgrid.benchmark.export import api
from tests import checkpoints
from tests.harness import without_plots

TOWNS = ["Ayr", "Bude", "Côme"]
NETWORK = (
    "from torch import nn\ndef build(shape, classes): return nn.Sequential(nn.Linear(shape[0], classes))\n"
)
DP = "dp-sgd(epsilon=4, epochs=3)"


def people(count, seed):
    draws = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age (years)": draws.normal(50, 12, count).round(),
            "town": draws.choice(TOWNS, count),
            "joined": 1.7e9 + draws.normal(0, 50, count).round(),
            "smokes": draws.random(count) < 0.3,
        }
    )
    risk = (table["age (years)"] - 50) / 12 + (table.town == "Bude") + (table.joined - 1.7e9) / 50
    table["label"] = np.where(risk + draws.normal(0, 0.5, count) > 0.8, "ill", "well")
    table.loc[::17, "age (years)"], table.loc[::19, "town"] = np.nan, None
    return table


def run(folder, targets, defenses, attacks=("loss", "knockoff(queries=50)"), **grid):
    with without_plots():
        leakgrid.run({"targets": targets, "defenses": defenses, "attacks": list(attacks), **grid}, out=folder)
    return folder


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("people")
    train, test = people(1200, 0), people(600, 1)
    train.loc[5, "town"], test.loc[7, "town"], test.loc[9, "town"] = "Secretville", "Hiddenham", "BUDE"
    for name, table in {"train": train, "test": test, "public": people(100, 2)}.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    (folder / "net.py").write_text(NETWORK)
    return folder


def target_in(files, **data):
    data = {"name": "table", "path": str(files / "train.csv"), "test": str(files / "test.csv"), **data}
    return {
        "model": "factory",
        "path": str(files / "net.py"),
        "data": data,
        "learning_rate": 0.05,
        "epochs": 5,
    }


@pytest.fixture(scope="module")
def out(files):
    defenses = ["none", DP, "dp-sgd(epsilon=1, epochs=3)", "rounding(decimals=1)", "noise", "hamp"]
    pate = "pate(teachers=10, questions=40, steps=50, sigma2=1, aggregator=gnmax)"
    return run(files / "out", target_in(files, public=str(files / "public.csv")), [*defenses, pate])


def served(path, table):
    session = onnxruntime.InferenceSession(path)
    types = {"tensor(string)": object, "tensor(float)": np.float32, "tensor(double)": np.float64}
    table = table.fillna({"town": ""})
    return session.run(None, {i.name: table[[i.name]].to_numpy(types[i.type]) for i in session.get_inputs()})


def accuracy_of(out, defense):
    results = pd.read_csv(out / "results.csv")
    return results.accuracy[(results.defense == defense) & results.attack.str.startswith("knockoff")].item()


@pytest.mark.parametrize("defense", ["none", DP])
def test_the_file_takes_raw_rows_and_has_the_measured_accuracy(out, files, tmp_path, defense):
    leakgrid.export(out, defense=defense, to=tmp_path / "model.onnx")
    test, graph = pd.read_csv(files / "test.csv"), onnx.load(tmp_path / "model.onnx")
    onnx.checker.check_model(graph)
    labels, scores = served(tmp_path / "model.onnx", test)
    assert [each.name for each in graph.graph.input] == list(test.columns[:-1])
    assert (labels == np.array(["ill", "well"])[scores.argmax(1)]).all()
    assert (labels == test.label).mean() == pytest.approx(accuracy_of(out, defense))
    assert (labels == test.label).mean() > 0.75
    assert not re.search(rb"Secretville|Hiddenham|net\.py", (tmp_path / "model.onnx").read_bytes())


def test_an_output_defense_is_in_the_file_and_an_audit_reads_it(out, files, tmp_path, unreported):
    leakgrid.export(out, defense="rounding", to=tmp_path / "model.onnx")
    scores = served(tmp_path / "model.onnx", pd.read_csv(files / "test.csv"))[1]
    assert scores == pytest.approx(scores.round(1), abs=1e-6)
    rows = {"members": files / "train.csv", "non_members": files / "test.csv"}
    audited = leakgrid.audit(tmp_path / "model.onnx", **rows, attacks=["loss"], out=tmp_path / "audit")
    assert audited.accuracy[0] == pytest.approx(accuracy_of(out, "rounding(decimals=1)"))


def test_a_folder_has_weights_that_the_users_network_loads_and_a_card(out, files, tmp_path):
    leakgrid.export(out, defense="DP-SGD(epsilon=4)", to=tmp_path)
    config, card = json.loads((tmp_path / "config.json").read_text()), ModelCard.load(tmp_path / "README.md")
    network = nn.Sequential(nn.Linear(config["shape"][0], 2))
    network.load_state_dict(safetensors.torch.load_file(tmp_path / "model.safetensors"))
    assert config["columns"][1] == {"name": "town", "categories": TOWNS}
    assert config["columns"][0]["centre"] == pytest.approx(
        pd.read_csv(files / "public.csv").iloc[:, 0].mean()
    )
    assert card.data.eval_results[0].metric_value == accuracy_of(out, DP)
    for said in ("δ = 1e-05", "accountant", "one row", "spends privacy beyond it", "on all the private rows"):
        assert said in card.text
    assert re.search(r"\| AUC .*a sibling, trained on a random half", card.text)
    assert re.search(r"\| Copy accuracy .*this model", card.text)
    assert str(files) not in card.content + json.dumps(config)


def test_pates_card_has_no_epsilon_that_follows_from_the_votes(out, tmp_path):
    leakgrid.export(out, defense="pate", to=tmp_path)
    row = pd.read_csv(out / "results.csv").iloc[-1]
    assert row.epsilon < row.epsilon_independent
    assert f"ε = {row.epsilon_independent:.4g} " in (tmp_path / "README.md").read_text("utf-8")
    assert len(safetensors.torch.load_file(tmp_path / "model.safetensors")) == 2  # The student alone.


def test_without_public_rows_a_guarantee_exports_only_what_the_grid_gave(files, tmp_path):
    given = {"categories": {"town": TOWNS}, "classes": ["ill", "well"], "ranges": {"age (years)": [20, 80]}}
    given["ranges"]["joined"] = [1.7e9 - 100, 1.7e9 + 100]
    out = run(tmp_path / "out", target_in(files, **given), DP, ["loss"])
    (training, *_) = leakgrid.export(out, defense="dp-sgd", to=tmp_path / "model")
    columns = json.loads((tmp_path / "model/config.json").read_text())["columns"]
    assert (columns[0]["centre"], columns[0]["unit"]) == (50, 15)
    assert columns[3] == {"name": "smokes", "asinh": True}
    assert "a random half of the private rows" in training.introduction
    listed = pd.read_csv(out / "exported-rows.csv")
    assert (len(listed), listed.member.mean()) == (1200, pytest.approx(0.5, abs=0.05))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["dp-sgd", "a.onnx"], r"several models match.*\n.*epsilon=4.*\n.*epsilon=1"),
        (["dropout", "a.onnx"], "no model matches; there are these"),
        (["noise", "a.onnx"], "no file can hold noise: the filter on its answers keeps a secret"),
        (["hamp", "a.onnx"], "no file can hold hamp"),
        (["rounding", "folder"], "export to an .onnx file"),
        (["none", "a.pt"], "neither a folder nor a file that ends in .onnx"),
        (["none", "."], "README.md would be overwritten"),
    ],
)
def test_a_refusal_says_why_and_writes_nothing(out, tmp_path, cli, arguments, cause):
    (tmp_path / "README.md").write_text("mine")
    status, printed = cli("export", out, "--defense", arguments[0], "--to", tmp_path / arguments[1])
    assert (status, [path.read_text() for path in tmp_path.iterdir()]) == (2, ["mine"])
    assert re.search(cause, printed), printed


def test_identifiers_do_not_become_the_categories_of_a_file(tmp_path):
    people(900, 0).assign(email=[f"person{n}@example.org" for n in range(900)]).to_csv(
        tmp_path / "a.csv", index=False
    )
    out = run(tmp_path / "out", {"model": "soft", "data": str(tmp_path / "a.csv")}, "none", ["loss"])
    with pytest.raises(leakgrid.InputError, match="'email' differs in nearly every row"):
        leakgrid.export(out, defense="none", to=tmp_path / "model")


def test_times_padded_words_and_a_nearly_empty_column_are_exported_and_audited(tmp_path, unreported):
    table = people(900, 0)
    table = table.assign(joined=pd.to_datetime(table.joined, unit="s"), town=" " + table.town + " ")
    table.assign(note=["seen", *[None] * 899]).to_parquet(tmp_path / "a.parquet")
    target = {"model": "soft", "data": str(tmp_path / "a.parquet"), "learning_rate": 0.05}
    leakgrid.export(run(tmp_path / "out", target, "none", ["loss"]), defense="none", to=tmp_path / "a.onnx")
    rows = pd.read_parquet(tmp_path / "a.parquet")
    audited = leakgrid.audit(
        tmp_path / "a.onnx", members=rows[:450], non_members=rows[450:], attacks=["loss"], out=tmp_path / "b"
    )
    assert audited.accuracy[0] > 0.75


def test_a_model_with_canaries_is_refused(tmp_path, tiny_grid):
    out = run(tmp_path / "out", tiny_grid["targets"], "none", ["loss(worst_case=true)"])
    with pytest.raises(leakgrid.InputError, match="planted canaries"):
        leakgrid.export(out, defense="none", to=tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("net.py", "classes))", "classes), nn.Tanh())", "otherwise than in the run"),
        ("train.csv", "Ayr", "Bude", "has changed since the run"),
    ],
)
def test_a_change_since_the_run_is_noticed(files, tmp_path, file, old, new, cause):
    for name in ("net.py", "train.csv", "test.csv"):
        shutil.copy(files / name, tmp_path)
    out = run(tmp_path / "out", target_in(tmp_path), "none", ["loss"])
    (tmp_path / file).write_text((files / file).read_text("utf-8").replace(old, new, 1), "utf-8")
    with pytest.raises(leakgrid.InputError, match=cause):
        leakgrid.export(out, defense="none", to=tmp_path / "model")


def test_an_export_that_answers_otherwise_is_not_written(out, tmp_path, monkeypatch):
    sound = api.StoredModel.encoder
    monkeypatch.setattr(api.StoredModel, "encoder", lambda self: nn.Sequential(sound(self), nn.Tanh()))
    with pytest.raises(leakgrid.InputError, match="nothing was written"):
        leakgrid.export(out, defense="none", to=tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_pictures_come_as_the_user_holds_them(digits, tmp_path):
    pixels = (127.5 * digits.private.inputs[:600, 0] + 128).byte().numpy()
    np.savez(tmp_path / "digits.npz", x=pixels, y=digits.private.labels[:600].numpy())
    target = {"model": "cnn1", "data": str(tmp_path / "digits.npz"), "epochs": 10, "batch_size": 32}
    leakgrid.export(
        run(tmp_path / "out", target, "labels-only", ["loss"]), defense="labels-only", to=tmp_path / "a.onnx"
    )
    labels, scores = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"X": pixels})
    assert (labels == digits.private.labels[:600].numpy()).mean() > 0.7
    assert set(scores.ravel()) == {0, 1}


def test_a_head_is_exported_with_its_frozen_backbone(tmp_path, unreported):
    checkpoint = checkpoints.saved(
        tmp_path / "vit", checkpoints.vit("ViTModel"), checkpoints.image_processor()
    )
    checkpoints.pictures(tmp_path / "pictures", 360)
    data = {"name": "images", "path": str(tmp_path / "pictures")}
    target = {"model": "pretrained", "checkpoint": str(checkpoint), "data": data, "learning_rate": 0.03}
    leakgrid.export(run(tmp_path / "out", target, "none", ["loss"]), defense="none", to=tmp_path / "a.onnx")
    tinted = torch.full((3, 3, 12, 12), 80 / 255) + torch.eye(3)[..., None, None] * 90 / 255
    labels, _ = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"X": tinted.numpy()})
    assert list(labels) == checkpoints.NAMES
