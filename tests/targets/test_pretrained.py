"""A head on a pretrained backbone, frozen or fine-tuned."""

import tracemalloc

import pytest
import torch

import leakgrid
from leakgrid import InputError
from leakgrid.benchmark.grid import read_grid
from leakgrid.benchmark.loading import Loader
from leakgrid.core.data import Rows
from leakgrid.data import arrays
from leakgrid.defenses.dp_sgd.clipping import ClippedSum
from leakgrid.targets.trained import features
from tests import checkpoints as tiny
from tests.language_models import downloads
from tests.trained import clipped_by_hand, flat, one_view

pytestmark = pytest.mark.usefixtures("unreported")


@pytest.fixture(scope="module")
def targets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pretrained")
    tiny.pictures(folder / "pictures", 360)
    tiny.texts(600).to_json(folder / "texts.jsonl", orient="records", lines=True)
    pictures = {"name": "images", "path": folder / "pictures", "classes": tiny.NAMES}
    documents = {"name": "documents", "path": folder / "texts.jsonl", "classes": tiny.NAMES}
    parts = {
        "vit": (pictures, tiny.vit(), tiny.image_processor()),
        "resnet": (pictures, tiny.resnet(), tiny.image_processor()),
        "bert": (documents, tiny.bert("BertForMaskedLM"), tiny.tokenizer()),
    }
    return {
        name: {"model": "pretrained", "checkpoint": tiny.saved(folder / name, *rest), "data": data}
        for name, (data, *rest) in parts.items()
    }


@pytest.fixture
def embedded(monkeypatch):
    """How many rows go through a frozen backbone, call by call."""
    counts, computed = [], features._computed
    monkeypatch.setattr(
        features, "_computed", lambda b, rows, d: counts.append(len(rows)) or computed(b, rows, d)
    )
    return counts


def loaded(target, store):
    cell = read_grid({"targets": [target], "attacks": ["loss"]}).cells[0]
    with Loader(None, store, "cpu", True) as loader:
        return cell.target, loader.data(cell)


def test_a_frozen_backbone_runs_once_for_every_model_defense_seed_and_run(targets, embedded, tmp_path):
    target = targets["vit"] | {"hidden": [[], [16, 8]], "learning_rate": 0.01}
    grid = {
        "targets": [target],
        "defenses": ["none", "dp-sgd(epsilon=8)"],
        "attacks": ["loss"],
        "seeds": [0, 1],
    }
    results = leakgrid.run(grid, out=tmp_path)
    assert list(results.status) == ["ok"] * 8
    assert results.accuracy.min() > 0.9
    fewer = target | {"data": target["data"] | {"private_rows": 220}}
    leakgrid.run({"targets": [fewer], "attacks": ["lira(references=2)"]}, out=tmp_path)
    assert sum(embedded) == 360
    loaded(targets["vit"] | {"pixels": 24}, tmp_path / "store")
    assert sum(embedded) == 720


def test_features_of_a_users_rows_stay_with_the_results(targets, embedded, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    loaded(targets["bert"], tmp_path / "store")
    assert not (tmp_path / "cache").exists()
    next((tmp_path / "store").glob("features-*/*.npz")).write_bytes(b"damaged")
    embedded.clear()
    assert loaded(targets["bert"], tmp_path / "store")[1].kind == "table"
    assert 0 < sum(embedded) < 600


@pytest.mark.parametrize("name", ["vit", "resnet", "bert"])
def test_a_rows_features_do_not_depend_on_the_other_rows(name, targets, tmp_path):
    few = targets[name] | {"data": targets[name]["data"] | {"private_rows": 37}}
    more = targets[name] | {"data": targets[name]["data"] | {"private_rows": 200}}
    alone, among = (loaded(each, tmp_path / str(n))[1].private.inputs for n, each in enumerate((few, more)))
    assert torch.equal(alone, among[:37])


@pytest.mark.parametrize("name", ["vit", "bert"])
def test_the_whole_network_is_fine_tuned_under_every_kind_of_defense(name, targets, tmp_path):
    target = targets[name] | {"tune": "all", "learning_rate": 3e-3, "epochs": 4}
    defenses = [
        "none",
        "lora(learning_rate=0.01)",
        "dp-sgd(epsilon=50, learning_rate=0.01, epochs=8)",
        "rounding",
    ]
    results = leakgrid.run({"targets": [target], "defenses": defenses, "attacks": ["loss"]}, out=tmp_path)
    assert list(results.status) == ["ok"] * 4, list(results.reason)
    assert results.accuracy.min() > 0.45


def test_a_fine_tuned_text_model_that_memorises_is_caught_and_its_control_is_not(targets, tmp_path):
    target = targets["bert"] | {"tune": "all", "learning_rate": 5e-3, "epochs": 15, "batch_size": 64}
    grid = {
        "targets": [target],
        "defenses": ["none", "untrained"],
        "attacks": ["lira(references=4)", "knockoff"],
    }
    results = leakgrid.run(grid, out=tmp_path)
    assert list(results.status) == ["ok", "not_applicable"] * 2
    assert results.auc_low[0] > 0.58 > 0.5 > results.auc_low[2]


@pytest.mark.parametrize("name", ["vit", "resnet", "bert"])
def test_a_fine_tuned_network_is_clipped_in_one_pass(name, targets, tmp_path):
    target, data = loaded(targets[name] | {"tune": "all"}, tmp_path)
    network, rows = target.for_clipping().build(data), data.private[:5]
    for layer in network.modules():
        if isinstance(layer, torch.nn.Dropout):
            layer.p = 0
    clipped_sum = ClippedSum(network, 0.1, rows := one_view(Rows(rows.inputs, rows.labels)))
    torch.testing.assert_close(flat(clipped_sum(rows)), clipped_by_hand(network, rows, 0.1))
    assert clipped_sum.together


def test_a_large_folder_stays_in_its_files_and_gives_the_same_features(targets, tmp_path, monkeypatch):
    tiny.pictures(tmp_path / "pictures", 120)
    target = targets["vit"] | {"data": {"name": "images", "path": tmp_path / "pictures", "size": 224}}
    held = loaded(target, tmp_path / "held")[1]
    monkeypatch.setattr(arrays, "BYTES_IN_MEMORY", 0)
    monkeypatch.setattr("leakgrid.core.data.VALUES_AT_ONCE", 2**20)
    monkeypatch.setattr("leakgrid.readers.images.IMAGES_AT_ONCE", 8)
    tracemalloc.start()
    streamed = loaded(target, tmp_path / "streamed")[1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert streamed.digest == held.digest
    assert peak < 120 * 224 * 224 * 3 / 2


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("vit", {"augment": ["flip"]}, 'augment needs tune = "all"'),
        ("bert", {"pixels": 32}, "pixels is for pictures"),
        ("bert", {"data": "mnist-sample"}, "has no image processor"),
        ("bert", {"data": "opticks"}, "cannot read text"),
    ],
)
def test_bad_settings_are_named(name, change, message, targets, tmp_path):
    with pytest.raises(InputError, match=message):
        loaded(targets[name] | change, tmp_path)


@pytest.mark.slow
def test_a_head_on_a_real_encoder_learns_banking77(data_dir, tmp_path, monkeypatch):
    if not downloads(checkpoint := "google/bert_uncased_L-2_H-128_A-2"):
        pytest.skip(f"{checkpoint} cannot be downloaded")
    monkeypatch.setattr("leakgrid.benchmark.loading._user_cache", lambda: tmp_path)
    target = {"model": "pretrained", "checkpoint": checkpoint, "data": "banking77", "learning_rate": 0.01}
    results = leakgrid.run({"targets": [target], "attacks": ["loss"]}, out=tmp_path, data_dir=data_dir)
    assert results.accuracy[0] > 0.65
