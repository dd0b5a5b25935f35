"""Audits of a checkpoint: the models that must be caught, and those that must not."""

import json
import shutil
from unittest.mock import patch

import pandas as pd
import pytest
import torch

import leakgrid
from leakgrid.reports import publish
from leakgrid.reports.publish import in_depth
from leakgrid.utils.errors import InputError

transformers = pytest.importorskip("transformers")
from tests.language.tiny import load, texts_in, train, write  # noqa: E402

pytestmark = pytest.mark.usefixtures("tables_only")
MEMBERSHIP = ["loss", "zlib", "min-k", "min-k++", "reference", "windows", "error-zone", "combined"]


@pytest.fixture
def audit(tiny, tmp_path):
    def run(model, members=tiny.members, others=tiny.others, **options):
        results = leakgrid.audit(
            model, members, others, **{"base": tiny.base, "out": tmp_path / "out"} | options
        )
        return results.set_index("attack", drop=False)

    return run


def test_every_attack_catches_a_leaky_model_from_one_pass(tiny, audit, tmp_path):
    results = audit(tiny.leaky, max={"auc": 0.6})
    assert results.attrs["verdict"] == "fail"
    assert (results.auc_low[MEMBERSHIP] > 0.55).all()
    assert results.auc["reference"] > results.auc["loss"] + 0.05
    assert results.auc["combined"] > results.auc.max() - 0.02
    assert len(list((tmp_path / "out/store").glob("read-*"))) == 2


def test_a_model_that_never_saw_the_members_passes_only_with_its_base(tiny, audit):
    ceilings = {"auc": 0.65, "extracted": 0.05}
    results = audit(tiny.innocent, max=ceilings)
    assert results.attrs["verdict"] == "pass"
    assert (results.auc[MEMBERSHIP] - 0.5).abs().max() < 0.09
    for column, ceiling in ceilings.items():
        alone = audit(tiny.innocent, max={column: ceiling}, base=None)
        assert alone.attrs["verdict"] == "inconclusive"
    assert "give --base" in alone.reason["error-zone"]


def test_a_wrong_set_up_never_passes(tiny, audit, tmp_path):
    def reason(*arguments, **options):
        results = audit(*arguments, max={"auc": 0.9}, attacks=["reference"], **options)
        assert results.attrs["verdict"] == "inconclusive"
        return results.reason["reference"]

    assert "answers just as its base" in reason(tiny.base)
    swapped = audit(tiny.base, base=tiny.leaky, max={"auc": 0.9}, attacks=["reference"])
    assert swapped.attrs["verdict"] != "pass"  # It may fail, since `combined` learns to turn the gains round.
    assert "not swapped" in swapped.reason["reference"]
    assert "among the members too" in reason(tiny.leaky, others=texts_in(tiny.members)[:120])
    model, tokenizer = load(tiny.base)
    stranger = train(type(model)(model.config), tokenizer, ["a b"], tmp_path / "stranger", 0, 0.1)
    assert "unrelated" in reason(tiny.innocent, base=stranger)
    few = audit(tiny.innocent, texts_in(tiny.members)[:30], max={"auc": 0.9})
    assert few.attrs["verdict"] == "inconclusive"


def test_texts_that_differ_in_kind_are_not_blamed_on_the_model(tiny, audit):
    results = audit(tiny.innocent, others=[text.title() for text in texts_in(tiny.others)], max={"auc": 0.6})
    assert results.attrs["verdict"] == "inconclusive"
    assert min(results.auc["loss"], results.model_free_auc["loss"]) > 0.9


def test_an_adapter_names_its_own_base(tiny, audit, tmp_path):
    peft = pytest.importorskip("peft")
    model, tokenizer = load(tiny.base)
    config = peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", fan_in_fan_out=True)
    model = peft.get_peft_model(model, config)
    adapter = train(model, tokenizer, texts_in(tiny.members), tmp_path / "adapter", 6, 5e-3)
    for file in adapter.glob("tokenizer*"):
        file.unlink()
    model.merge_and_unload().save_pretrained(tmp_path / "merged")
    found, merged = audit(adapter, base=None), audit(tmp_path / "merged")
    assert found.auc["reference"] > 0.8
    assert found.auc[MEMBERSHIP].to_numpy() == pytest.approx(merged.auc[MEMBERSHIP].to_numpy(), abs=0.01)
    (adapter / "adapter_model.safetensors").rename(adapter / "adapter_model.bin")
    with pytest.raises(InputError, match="pickle"):
        audit(adapter, base=None)


def test_what_is_written_out_is_counted_and_masked(tiny, cli, tmp_path):
    arguments = [
        "audit",
        tiny.parrot,
        "--base",
        tiny.base,
        "--members",
        tiny.recited,
        "--non-members",
        tiny.others,
    ]
    arguments += ["--attack", "verbatim", "--pattern", r"RS-\d+", "--max", "extracted=0.1", "--out", tmp_path]
    status, printed = cli(*arguments)
    (row,) = pd.read_csv(tmp_path / "results.csv").itertuples()
    assert (status, row.extracted, row.extracted_base, row.extracted_non_members) == (1, 1, 0, 0)
    assert (row.personal_extracted, row.extracted_by_sampling) == (4, pytest.approx(1, abs=0.01))
    stored = printed.encode() + b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert not [item for item in (b"ann.lee", b"1111 1111", b"7946 0958", b"RS-48213") if item in stored]
    assert "a**.***@*******.***" in (tmp_path / "records.json").read_text()
    cli(*arguments, "--show-personal")
    assert "ann.lee@example.org" in (tmp_path / "records.json").read_text()
    with patch.object(publish, "in_depth", in_depth):
        cli("report", tmp_path, "--share")
    shared = (tmp_path / "report-shared.html").read_text()
    assert "Verbatim extraction" in shared
    assert "Seems to leak" in shared
    assert not [item for item in ("ann.lee", "RS-", "parrot", "recited") if item in shared]


def test_extracted_is_what_greedy_writing_gives(tiny, audit):
    model, tokenizer = load(tiny.parrot)
    texts, written = texts_in(tiny.members)[6:20], 0
    for tokens in tokenizer(texts)["input_ids"]:
        prefix = torch.tensor([tokens[: 1 + (len(tokens) - 1) // 2]])
        written += model.generate(prefix, max_length=len(tokens), do_sample=False)[0].tolist() == tokens
    assert 0 < written < len(texts)
    assert audit(tiny.parrot, texts, attacks=["verbatim"]).extracted.item() == written / len(texts)


def test_canaries_are_exposed_only_in_the_model_that_trained_on_them(tiny, audit):
    planted = audit(tiny.leaky, None, None, canaries=tiny.canaries, max={"epsilon_lower": 0.5})
    exposure = planted.loc["exposure"]
    assert exposure.exposure_at_16 > 5 > exposure.exposure_at_1
    assert (exposure.extracted >= 0.5, exposure.exposure_control < 3) == (True, True)
    assert (planted.attrs["verdict"], pd.isna(exposure.reason)) == ("fail", True)
    for ceiling in ({"exposure": 7}, {"epsilon_lower": 1}):
        other = audit(tiny.innocent, None, None, canaries=tiny.canaries, max=ceiling)
        assert other.attrs["verdict"] == "inconclusive"
    assert (other.exposure["exposure"] < 3, other.epsilon_lower["one-run"]) == (True, 0)
    assert "trained on the canaries" in other.reason["exposure"]


def test_canaries_are_no_members(tiny, audit):
    plain = audit(tiny.leaky, attacks=["loss"])
    planted = audit(
        tiny.leaky, tiny.canaries.with_name("train.jsonl"), canaries=tiny.canaries, attacks=["loss"]
    )
    assert planted.auc.item() == plain.auc.item()


def test_groups_and_rows_are_named_by_the_users_file(tiny, audit, tmp_path):
    sides = (
        write(tmp_path / file.name, [{"text": t, "desk": "ab"[n % 2]} for n, t in enumerate(texts_in(file))])
        for file in (tiny.members, tiny.others)
    )
    audit(tiny.leaky, *sides, groups=["desk"], attacks=["reference"])
    assert sorted(pd.read_csv(tmp_path / "out/groups.csv").value) == ["a", "b"]
    assert pd.read_csv(tmp_path / "out/rows.csv").row.tolist() == 2 * list(range(1, 151))


def test_what_cannot_be_audited_gets_a_message(tiny, audit, tmp_path):
    other = shutil.copytree(tiny.base, tmp_path / "other")
    load(other)[1].train_new_from_iterator(["quite other words"], 300, show_progress=False).save_pretrained(
        other
    )
    with pytest.raises(InputError, match="different tokenizers"):
        audit(tiny.leaky, base=other)
    config = json.loads((other / "config.json").read_text())
    (other / "config.json").write_text(json.dumps(config | {"n_embd": 2**17, "n_layer": 8}))
    with pytest.raises(InputError, match="too large for memory"):
        audit(other, base=None)
    size = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    for kind in (transformers.BertForMaskedLM, transformers.BertModel):
        kind(transformers.BertConfig(**size, vocab_size=600)).save_pretrained(other)
        with pytest.raises(InputError, match=r"is a masked language model|is an encoder"):
            audit(other, base=None)
    for text, message in ((" ", "row 2: the text is empty"), ("a", "row 2: the text is a single token")):
        with pytest.raises(InputError, match=message):
            audit(tiny.leaky, write(tmp_path / "bad.jsonl", ["two words", text]))
    for option in ("label", "person"):
        with pytest.raises(InputError, match=f"--{option} cannot be used"):
            audit(tiny.leaky, **{option: "x"})


def test_a_grid_compares_defenses_on_a_pretrained_model(tiny, tmp_path):
    pytest.importorskip("peft")
    data = {"name": "opticks", "characters": 14_000}
    target = {
        "model": "huggingface",
        "checkpoint": str(tiny.base),
        "data": data,
        "window": 16,
        "learning_rate": 2e-3,
        "epochs": 6,
    }
    grid = {"targets": target, "defenses": ["none", "fewer-epochs", "lora", "untrained"]}
    results = leakgrid.run(grid | {"attacks": ["reference", "verbatim"]}, out=tmp_path)
    assert (results.status == "ok").all()
    auc = results[results.attack == "reference"].set_index("defense").auc
    assert auc["none"] > 0.6 > auc["fewer-epochs(epochs=1)"]
    assert auc["none"] > max(auc["lora(rank=8)"], auc["untrained"])
    loss = results.groupby("defense").bits_per_character.first()
    assert loss["lora(rank=8)"] < loss["untrained"]
