import math
import pickle
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import leakgrid
from leakgrid.attacks.exposure import Exposure
from leakgrid.data.text import Opticks, text_of
from leakgrid.games.exposure.ranking import exact_ranks, log_perplexities
from leakgrid.language.oracle import LanguageOracle
from leakgrid.language.secret_format import SecretFormat
from leakgrid.targets.trained.language_models import HuggingFace
from leakgrid.utils.errors import InputError
from tests.language_models import brute_force, downloads

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.usefixtures("tables_only")


@pytest.fixture
def folder(tmp_path):
    """A tiny GPT-2 whose tokenizer joins digits in several ways."""
    text = text_of(Opticks(characters=20_000).load(Path()).private)
    numbers = " ".join(str(number) for number in range(100, 1000, 7)) * 20
    tokenizer = transformers.GPT2Tokenizer().train_new_from_iterator(
        [text, numbers], 500, show_progress=False
    )
    tokenizer.save_pretrained(tmp_path / "tiny")
    size = {"n_embd": 32, "n_layer": 1, "n_head": 2, "n_positions": 32, "vocab_size": len(tokenizer)}
    torch.manual_seed(0)
    config = transformers.GPT2Config(**size, bos_token_id=0, eos_token_id=0)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path / "tiny")
    return tmp_path / "tiny"


def grid(checkpoint, attack=None, **target):
    return {
        "targets": {
            "model": "huggingface",
            "checkpoint": str(checkpoint),
            "data": {"name": "opticks", "characters": 2000},
        }
        | target,
        "attacks": {"name": "exposure", "format": "My PIN is {digits:3}", "insertions": 16, "canaries": 1}
        | (attack or {}),
    }


def test_candidates_are_scored_as_whole_texts_are_tokenised(folder):
    target = HuggingFace(checkpoint=folder, data=Opticks(characters=2000))
    network = target.build(target.prepare(target.data.load(Path()))).eval()
    form = SecretFormat.parse("PIN {digits:2}1.")
    costs = brute_force(network, form)
    assert len({len(tokens) for tokens in network.tokenizer.encode(list(costs))}) > 1
    oracle = LanguageOracle(network)
    assert log_perplexities(oracle, list(costs)) == pytest.approx(list(costs.values()), abs=1e-4)
    assert exact_ranks(oracle, form, sorted(costs, key=costs.get)[::10]) == list(range(1, 101, 10))
    for guesses in Exposure(format="PIN {digits:2}1.").run(LanguageOracle(network, 4000)).values():
        assert sorted(guess.text for guess in guesses) == sorted(costs)


def test_a_model_from_a_folder_leaks_unless_it_is_trained_privately(folder, tmp_path):
    defenses = ["none", {"name": "dp-sgd", "epsilon": 1, "epochs": 1}]
    results = leakgrid.run(
        grid(folder, learning_rate=0.01, epochs=6) | {"defenses": defenses}, out=tmp_path / "out"
    )
    plain, private = results.itertuples()
    assert (plain.exposure, plain.extracted) == (pytest.approx(math.log2(1000)), 1)
    assert private.epsilon <= 1
    assert private.exposure < 7


def pickled(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


def incomplete(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["transformer.wpe.weight"]
    save_file(weights, folder / "model.safetensors")


def without_tokenizer(folder):
    for file in folder.glob("tokenizer*"):
        file.unlink()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [(pickled, "cannot load"), (incomplete, "lacks 1 weights"), (without_tokenizer, "tokenizer")],
)
def test_unusable_folders_are_refused(folder, tmp_path, spoil, message):
    spoil(folder)
    with pytest.raises(InputError, match=message):
        leakgrid.run(grid(folder), out=tmp_path / "out", dry_run=True)


def test_a_window_that_the_model_cannot_read_is_refused(folder, tmp_path):
    with pytest.raises(InputError, match="at most 32 tokens"):
        leakgrid.run(grid(folder, window=64), out=tmp_path / "out", dry_run=True)


@pytest.mark.parametrize(
    ("family", "settings", "causal"),
    [("GPTNeoX", {}, True), ("Llama", {}, True), ("Bert", {"is_decoder": True}, True), ("Bert", {}, False)],
)
def test_a_model_is_causal_if_it_behaves_so(folder, family, settings, causal):
    size = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = getattr(transformers, f"{family}Config")(**size, **settings, vocab_size=500)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    target = HuggingFace(checkpoint=folder, data=Opticks(characters=2000))
    data = target.prepare(target.data.load(Path()))
    if causal:
        assert target.check(data) is None
    else:
        with pytest.raises(InputError, match="reads ahead"):
            target.check(data)


def test_a_name_on_the_hub_is_keyed_and_loaded_by_its_revision(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    repository, targets = tmp_path / "models--someone--tiny", []
    (repository / "refs").mkdir(parents=True)
    for revision in ("a" * 40, "b" * 40):
        shutil.copytree(folder, repository / "snapshots" / revision)
        (repository / "refs" / "main").write_text(revision)
        targets.append(HuggingFace(checkpoint="someone/tiny", data=Opticks(characters=2000)))
    incomplete(repository / "snapshots" / revision)
    old, new = pickle.loads(pickle.dumps(targets))  # As workers get them.
    assert (old.identity()["revision"], new.identity()["revision"]) == ("a" * 40, "b" * 40)
    assert old.label == new.label
    old.check(data := old.prepare(old.data.load(Path())))
    with pytest.raises(InputError, match="lacks 1 weights"):
        new.check(data)


@pytest.mark.slow
def test_fine_tuning_distilgpt2_exposes_a_canary(tmp_path):
    name = "distilbert/distilgpt2"
    if not downloads(name):
        pytest.skip(f"{name} cannot be downloaded")
    settings = grid(
        name, {"queries": 60, "guesses": 1}, epochs=1, window=8, data={"name": "opticks", "characters": 1000}
    )
    (tuned,) = leakgrid.run(settings, out=tmp_path).itertuples()
    assert (tuned.exposure_method, tuned.exposure) == ("exact", pytest.approx(math.log2(1000)))
    assert tuned.extracted == 1
    assert tuned.exposure_control < 4
