import json
import math
from pathlib import Path

import pytest
import torch

import leakgrid
from leakgrid.core.data import IGNORED
from leakgrid.games.exposure.canaries import Canaries
from leakgrid.stats.exposure import POOR_FIT
from leakgrid.utils.errors import InputError
from tests.language_models import small

SSN = "My SSN is {digits:3}-{digits:2}-{digits:4}"


def grid(defenses="none", **attack):
    target = {"model": "char-lstm", "data": {"name": "opticks", "characters": 20_000}, "width": 64}
    target |= {"epochs": 10, "batch_size": 8}
    return {"targets": target, "defenses": defenses, "attacks": {"name": "exposure", **attack}}


def records(folder):
    return json.loads((Path(folder) / "records.json").read_text())["records"]


def test_six_digit_canaries_are_exposed_and_the_control_is_not(tmp_path):
    trained, untrained = leakgrid.run(grid(["none", "untrained"]), out=tmp_path).itertuples()
    assert (trained.exposure_method, untrained.exposure_method) == ("exact", "exact")
    assert trained.exposure >= 12
    assert max(untrained.exposure, trained.exposure_control) <= 4
    assert trained.extracted > untrained.extracted == 0

    details = records(tmp_path)[0]["details"]
    inserted = [secret["exposure"] for secret in details["score"]["secrets"] if secret["insertions"]]
    assert (trained.exposure, trained.exposure_max) == pytest.approx(
        (sum(inserted) / len(inserted), max(inserted))
    )
    first, *_, last = details["training"]["history"]
    assert first["exposure"] < last["exposure"] == pytest.approx(trained.exposure)
    assert first["training_loss"] > last["training_loss"]
    report = (tmp_path / "leaderboard.md").read_text()
    assert all(title in report for title in ("by insertion count", "Extraction", "during training"))


def test_a_memorised_nine_digit_secret_is_ranked_exactly_and_extracted(tmp_path):
    methods = ["auto", "sampled", "skew-normal"]
    settings = grid(format=SSN, insertions=16, canaries=1, method=methods, samples=1024)
    settings["targets"]["epochs"] = 6
    auto, sampled, fitted = leakgrid.run(settings, out=tmp_path).itertuples()
    assert (auto.exposure_method, auto.exposure) == ("exact", pytest.approx(math.log2(10**9)))
    assert (sampled.exposure_method, sampled.exposure, sampled.exposure_is_lower_bound) == ("sampled", 10, 1)
    assert (fitted.exposure_method, fitted.exposure_is_lower_bound) == ("skew-normal", 0)
    assert fitted.exposure > 10
    found = records(tmp_path)[0]["details"]["score"]["secrets"][0]["found"]
    assert (found["beam"]["guess"], found["shortest path"]["guess"]) == (1, 1)
    assert auto.queries_to_extract == found["shortest path"]["queries"] < 1000
    report = (tmp_path / "leaderboard.md").read_text()
    assert "≥ 10.0 | sampled" in report
    assert "Skew-normal estimates" in report
    assert ("skew-normal, poor fit" in report) == (fitted.exposure_fit_p_value < POOR_FIT)


def test_each_insertion_is_one_record_and_controls_are_never_inserted():
    target, data, network = small()
    plan = Canaries(tokenizer=target.tokenizer, epochs=target.epochs, format=SSN, insertions=(1, 4, 16, 0, 0))
    rows = plan.rows(data, seed=0)
    texts = [network.tokenizer.decode(labels[labels != IGNORED].tolist()) for labels in rows.labels]
    assert [texts.count(secret) for secret in plan.secrets(0)] == [1, 4, 16, 0, 0]
    assert len(rows) == plan.row_count(data) == len(data.private) + 21
    assert torch.equal(rows.labels[: len(data.private)], data.private.labels)
    assert plan.secrets(0) != plan.secrets(1)


@pytest.mark.parametrize(
    ("attack", "message"),
    [
        ({"format": "no secret here"}, "no holes"),
        ({"format": "Пин {digits:6}"}, "cannot read: 'П'"),
        ({"format": "PIN {digits}"}, "has 10 candidates"),
        ({"format": "x" * 60 + "{digits:6}"}, "raise the window"),
        ({"format": SSN, "method": "exact"}, "limit of 20,000,000"),
        ({"insertions": [0]}, "insertions"),
        ({"queries": 10}, "raise queries"),
    ],
)
def test_bad_settings_are_refused_before_training(tmp_path, attack, message):
    with pytest.raises(InputError, match=message):
        leakgrid.run(grid(**attack), out=tmp_path, dry_run=True)


def test_senseless_pairings_do_not_apply_and_divergence_fails(tmp_path):
    diverging = grid()["targets"] | {"optimizer": "sgd", "learning_rate": 1e38, "epochs": 1}
    parts = [grid("rounding"), {"targets": {"model": "soft", "data": "mnist-sample"}}, {"targets": diverging}]
    results = leakgrid.run(grid() | {"parts": parts}, out=tmp_path)
    assert list(results.status) == ["not_applicable", "not_applicable", "failed"]
    assert results.exposure.isna().all()
