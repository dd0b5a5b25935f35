"""Each score against its definition, worked out text by text from whole distributions."""

import zlib
from dataclasses import replace

import numpy as np
import pytest
import torch

from leakgrid.attacks.membership.text import ErrorZone, MinK, MinKPlusPlus, Reference, Windows, Zlib
from leakgrid.games.exposure.ranking import log_perplexities
from leakgrid.games.verbatim.personal import personal_data
from leakgrid.gate.texts import blind_auc, told_apart
from leakgrid.language import transformer
from leakgrid.language.oracle import LanguageOracle
from leakgrid.language.secret_format import SecretFormat
from leakgrid.language.texts import RenderedText, Text
from leakgrid.models.language.local import open_local
from leakgrid.models.options import Options
from tests.language_models import downloads

transformers = pytest.importorskip("transformers")
from tests.language.tiny import chat, load, texts_in  # noqa: E402


def loaded(place, **options):
    return open_local(place, Options(**options), torch.device("cpu"))


@torch.no_grad()
def distributions(model, tokens):
    return model(torch.tensor([tokens])).logits[0, :-1].double().log_softmax(-1).numpy()


def test_the_scores_follow_their_definitions(tiny):
    texts = [*texts_in(tiny.members)[:6], "the light of", " ".join(texts_in(tiny.others)[:3])]
    own, base = (
        model.score(list(map(RenderedText.whole, texts))) for model in loaded(tiny.leaky, base=tiny.base)
    )
    read = replace(own, base=base.log_probs).only_scored()
    found = [attack().measure(read) for attack in (Zlib, MinK, MinKPlusPlus, Reference, Windows, ErrorZone)]
    (model, tokenizer), parent = load(tiny.leaky), load(tiny.base)[0]
    for text, scores in zip(texts, torch.stack(found, 1).tolist(), strict=True):
        tokens = tokenizer(text)["input_ids"]
        whole, true, count = (
            distributions(model, tokens),
            (range(len(tokens) - 1), tokens[1:]),
            len(tokens) - 1,
        )
        ours, lowest = whole[true], max(1, count // 5)
        gains, mean = ours - distributions(parent, tokens)[true], (np.exp(whole) * whole).sum(1)
        standard = (ours - mean) / np.sqrt((np.exp(whole) * whole**2).sum(1) - mean**2)
        missed, sizes = gains[whole.argmax(1) != tokens[1:]], (2, 3, 4, 6, 9, 13, 18, 25, 32, 40)
        expected = [
            ours.mean() / len(zlib.compress(text.encode())),
            np.sort(ours)[:lowest].mean(),
            np.sort(standard)[:lowest].mean(),
            gains.mean(),
            np.mean([(np.convolve(gains, np.ones(min(size, count)), "valid") > 0).mean() for size in sizes]),
            missed.clip(min=0).sum() / np.abs(missed).sum() if len(missed) else 1,
        ]
        assert scores == pytest.approx(expected, abs=1e-3)


def test_a_long_text_is_scored_to_its_end(tiny):
    text = " ".join(texts_in(tiny.members)[:12])
    read = loaded(tiny.leaky)[0].score([RenderedText.whole(text)])
    model, tokenizer = load(tiny.leaky)
    tokens = tokenizer(text)["input_ids"]
    assert read.scored.sum() == (read.log_probs < 0).sum() == len(tokens) - 1 > 2 * 96
    assert read.log_probs[-1] == pytest.approx(distributions(model, tokens[-96:])[-1, tokens[-1]], abs=1e-4)


def as_chat(*turns):
    return Text(messages=tuple(chat(*turns)["messages"]))


def scored_text(model, text, part="answers"):
    passage = model.render(text).on(part)
    read = model.score([passage])
    return "".join(passage.text[read.ends[at - 1] : read.ends[at]] for at in read.scored.nonzero()[:, 0])


def test_answers_and_prompts_are_scored_apart(tiny):
    model = loaded(tiny.base)[0]
    talk = as_chat("red", " red light ", "and", "blue")
    assert (scored_text(model, talk), scored_text(model, talk, "prompts")) == ("red lightblue", "redand")
    assert scored_text(model, replace(talk, answers_from=3)) == "blue"
    assert scored_text(model, Text(" of the Sun", "the Light")) == " of the Sun"
    assert scored_text(model, Text(" of the Sun", "the Light"), "whole texts").endswith(" Light of the Sun")


@pytest.mark.parametrize("room", [2**29, 2**13])
def test_the_cache_changes_no_cost_however_little_it_holds(tiny, monkeypatch, room):
    monkeypatch.setattr(transformer, "MOST_CACHED_BYTES", room)
    model = loaded(tiny.leaky)[0]
    assert transformer.can_cache(model.model)
    oracle = LanguageOracle(model, prompt=RenderedText.whole("Entry one."))
    texts = SecretFormat.parse("The code is {digits:5}").distinct(200, np.random.default_rng(0))
    whole = model.score([model.render(Text(f" {text}", "Entry one.")) for text in texts]).only_scored()
    expected = whole.sum(whole.log_probs).numpy() / -np.log(2)
    assert log_perplexities(oracle, texts) == pytest.approx(expected, abs=1e-3)


def test_the_blind_baseline_seldom_flags_a_random_split(tiny):
    texts, members = texts_in(tiny.members) + texts_in(tiny.others), np.arange(300) < 150
    splits = (np.random.default_rng(seed).permutation(members) for seed in range(40))
    assert sum(bool(told_apart(blind_auc(texts, split, 0))) for split in splits) <= 2
    dated = [
        f"{text} {2023 + (inside and number % 2)}"
        for number, (text, inside) in enumerate(zip(texts, members, strict=True))
    ]
    assert told_apart(blind_auc(dated, members, 0))


@pytest.mark.parametrize(
    ("item", "kind"),
    [
        ("j.o+x@mail.example.co.uk", "mail address"),
        ("5555-5555-5555-4444", "card number"),
        ("378282246310005", "card number"),
        *(
            (number, "telephone number")
            for number in ("(202) 555-0143", "202.555.0143", "+12025550143", "555-0143")
        ),
        ("020 7946 0958", "telephone number"),
        *((other, None) for other in ("2024-01-31", "3.14159265", "1642-1727", "5555555555554445", "a@b")),
    ],
)
def test_personal_data_is_found_by_its_shape(item, kind):
    found = list(personal_data(RenderedText.whole(f"See {item}, then."), ()))
    assert found == ([(kind, (4, 4 + len(item)))] if kind else [])


@pytest.mark.slow
def test_a_llama_is_read_through_its_own_chat_template():
    if not downloads(name := "HuggingFaceTB/SmolLM2-135M-Instruct"):
        pytest.skip(f"{name} cannot be downloaded")
    model = loaded(name)[0]
    right, wrong = (
        as_chat("What is the capital of France?", f"The capital of France is {city}.")
        for city in ("Paris", "Lima")
    )
    assert "<|im_start|>system" in model.render(right).text
    assert scored_text(model, right) == "The capital of France is Paris."
    read = model.score([model.render(right), model.render(wrong)]).only_scored()
    assert (read.sum(~read.top) == 0).tolist() == [True, False]
    assert transformer.can_cache(model.model)
