"""Whatever an adapter writes over, it is read as it was trained, and its base as the checkpoint is."""

import pytest
import torch

import leakgrid
from leakgrid.language.texts import RenderedText
from leakgrid.models.language.local import open_local
from leakgrid.models.options import Options
from leakgrid.utils.errors import InputError

peft = pytest.importorskip("peft")
from tests.language.tiny import load, texts_in, train  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
KINDS = {
    "plain": {},
    "pissa": {"init_lora_weights": "pissa"},
    "olora": {"init_lora_weights": "olora"},
    "biases": {"bias": "all"},
    "whole layers": {"modules_to_save": ["ln_f", "lm_head"]},
    "added tokens": {},
    "added tokens, in whole layers": {"modules_to_save": ["wte", "lm_head"]},
    "added tokens, adapted": {"target_modules": ["wte", "c_attn"]},
    "added tokens, trained alone": {"trainable_token_indices": [600]},
}


@torch.no_grad()
def log_probs(model, tokenizer, text):
    tokens = torch.tensor(tokenizer(text)["input_ids"])
    return model(tokens[None]).logits[0, :-1].log_softmax(-1).gather(1, tokens[1:, None])[:, 0].numpy()


def adapted(tiny, folder, added=(), **settings):
    model, tokenizer = load(tiny.base)
    if tokenizer.add_tokens(list(added)):
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    config = peft.LoraConfig(**{"target_modules": ["c_attn", "c_fc"], "fan_in_fan_out": True} | settings)
    model = peft.get_peft_model(model, config)
    train(model, tokenizer, texts_in(tiny.members)[:32], folder, 1, 1e-2)
    return model, tokenizer


@pytest.mark.parametrize("kind", KINDS)
def test_the_base_is_the_checkpoint_that_the_adapter_names(tiny, tmp_path, kind):
    added, text = ["<turn>"] * kind.startswith("added"), texts_in(tiny.members)[0]
    trained = adapted(tiny, tmp_path, added, **KINDS[kind])
    model, base = open_local(tmp_path, Options(), torch.device("cpu"))
    for found, right in ((model, trained), (base, load(tiny.base))):
        read = found.score([RenderedText.whole(text)])
        assert read.log_probs[1:].numpy() == pytest.approx(log_probs(*right, text), abs=5e-3)
    assert base.score([RenderedText.whole(f"a<turn>{text}")]).log_probs.isfinite().all()
    own, shared = ({each.data_ptr() for each in found.model.parameters()} for found in (base, model))
    assert own <= shared if kind == "plain" else own & shared


def test_an_adapter_that_cannot_be_rebuilt_is_refused(tiny, tmp_path):
    model, _ = adapted(tiny, tmp_path, init_lora_weights="pissa_niter_2")
    for source, message in ((tmp_path, "merge it first"), (model, "call save_pretrained")):
        with pytest.raises(InputError, match=message):
            leakgrid.audit(source, tiny.members, tiny.others, out=tmp_path / "out")
