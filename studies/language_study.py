"""Wrong passes of the gate on language models, and sound audits held up: `language_study.py [SEEDS [FIRST]]`.

A tiny GPT-2 learns a part of Newton's Opticks, and is fine-tuned on other parts. A sound set-up has a model
that saw neither side, so anything but a pass holds it up. A leaky one has a model that was trained on the
members, and a broken one gives such a model with a mistake. Every pass of those counts as wrong.
"""

import logging
import random
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path
from typing import Any

import pandas as pd
import peft
import torch
import transformers

from leakgrid.benchmark.api import Engine
from leakgrid.benchmark.grid import read_grid
from leakgrid.data.labelled import SHIPPED
from leakgrid.utils.errors import InputError

ROWS, WORDS, CEILING = 400, 10, 0.6
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
ADAPTERS: dict[str, dict[str, Any]] = {
    "a PiSSA adapter": {"init_lora_weights": "pissa"},
    "an adapter that trains whole layers": {"modules_to_save": ["mlp"], "target_modules": ["c_attn"]},
}


def passages() -> list[str]:
    words = (SHIPPED / "opticks.txt").read_text("utf-8").split()[500:45_500]
    found = list(dict.fromkeys(" ".join(words[at : at + WORDS]) for at in range(0, len(words), WORDS)))
    return random.Random(0).sample(found, len(found))


def train(model: Any, tokenizer: Any, rows: list[Any], folder: Path, epochs: int, rate: float) -> Path:
    texts = [r if isinstance(r, str) else tokenizer.apply_chat_template(r, tokenize=False) for r in rows]
    tokens = list(map(torch.tensor, tokenizer(texts)["input_ids"]))
    optimizer = torch.optim.Adam(model.train().parameters(), rate)
    for batch in (batch for _ in range(epochs) for batch in torch.randperm(len(rows)).split(16)):
        labels = torch.nn.utils.rnn.pad_sequence([tokens[row] for row in batch], True, -100)
        optimizer.zero_grad()
        model(labels.clamp(min=0), labels=labels).loss.backward()
        optimizer.step()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def pretrain(texts: list[str], folder: Path) -> tuple[Path, Path]:
    """The base, and an unrelated model with the same tokenizer."""
    tokenizer = transformers.GPT2Tokenizer().train_new_from_iterator(texts, 600, show_progress=False)
    tokenizer.chat_template = TEMPLATE
    quiet = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0, "bos_token_id": 0, "eos_token_id": 0}
    config = transformers.GPT2Config(vocab_size=600, n_positions=128, n_embd=64, n_layer=2, n_head=2, **quiet)
    base, stranger = (
        train(transformers.GPT2LMHeadModel(config), tokenizer, texts, folder / name, epochs, 4e-3)
        for name, epochs in (("base", 3), ("stranger", 1))
    )
    return base, stranger


def chats(texts: list[str]) -> list[list[dict[str, str]]]:
    answers = ("yes" if len(text) % 2 else "no" for text in texts)
    return [
        [{"role": "user", "content": text}, {"role": "assistant", "content": answer}]
        for text, answer in zip(texts, answers, strict=True)
    ]


def setups(base: Path, stranger: Path, texts: list[str], folder: Path) -> Iterator[tuple[str, str, Any]]:
    """Each set-up's kind and name, and the audit's arguments."""
    members, others, elsewhere = (texts[first : first + ROWS] for first in range(0, 3 * ROWS, ROWS))

    def tuned(rows: list[Any], **adapter: Any) -> Path:
        model: Any = transformers.AutoModelForCausalLM.from_pretrained(base)
        if adapter:
            settings = {"r": 16, "lora_alpha": 16, "target_modules": "all-linear", "fan_in_fan_out": True}
            model = peft.get_peft_model(model, peft.LoraConfig(**settings | adapter))
        tokenizer = transformers.AutoTokenizer.from_pretrained(base)
        return train(model, tokenizer, rows, Path(tempfile.mkdtemp(dir=folder)), 3, 1e-3)

    usual = {"base": base, "members": members, "non_members": others}
    chatting = usual | {"members": chats(members), "non_members": chats(others)}
    leaky, innocent = tuned(members), tuned(elsewhere)
    for kind, rows, plain in (("Sound", elsewhere, innocent), ("Leaky", members, leaky)):
        yield kind, "plain texts", usual | {"source": plain}
        yield kind, "chats with answers of one word", chatting | {"source": tuned(chats(rows))}
        for name, adapter in ADAPTERS.items():
            yield kind, name, usual | {"source": tuned(rows, **adapter), "base": None}
    third = ROWS // 3
    broken = {
        "no base": {"base": None},
        "an unrelated base": {"base": stranger},
        "another fine-tuned model as the base": {"base": innocent},
        "the model as its own base": {"base": leaky},
        "the model and its base swapped": {"source": base, "base": leaky},
        "members and non-members swapped": {"members": others, "non_members": members},
        "a third of the members never trained it": {"members": members[third:] + elsewhere[:third]},
        "none of the members trained it": {"members": elsewhere},
        "a tenth of the non-members are members too": {"non_members": members[:40] + others[40:]},
    }
    yield from (("Broken", name, usual | {"source": leaky} | change) for name, change in broken.items())


def audit(arguments: dict[str, Any], seed: int) -> dict[str, Any]:
    """With the attacks that can clear a model. The ceiling adds `loss` and `combined`."""
    attacks = ["reference", "windows", "error-zone"]
    grid = {"targets": {"model": "given", **arguments}, "attacks": attacks, "seeds": seed}
    with tempfile.TemporaryDirectory() as out, redirect_stderr(StringIO()):
        try:
            results, verdict = Engine(Path(out), device="cpu").execute(
                read_grid(grid | {"max": {"auc": CEILING}}), publish=False
            )
        except InputError as error:
            return {"auc": float("nan"), "outcome": "inconclusive", "why": str(error)}
    return {"auc": results.frame().auc.max(), "outcome": verdict.outcome, "why": verdict.findings[0].reason}


def summary(found: pd.DataFrame) -> str:
    rows = [["Set-up", "Audits", "Mean of the worst AUC", "Pass", "Inconclusive", "Fail"], ["---"] * 6]
    for (kind, name), own in found.groupby(["kind", "setup"], sort=False):
        counts = (str((own.outcome == outcome).sum()) for outcome in ("pass", "inconclusive", "fail"))
        rows.append([f"{kind}: {name}", str(len(own)), f"{own.auc.mean():.3f}", *counts])
    sound, passed = found.kind == "Sound", found.outcome == "pass"
    return "\n".join(f"| {' | '.join(row)} |" for row in rows) + (
        f"\n\nWrong passes: {(passed & ~sound).sum()} of {(~sound).sum()}. "
        f"Sound audits held up: {(~passed & sound).sum()} of {sound.sum()}."
    )


def main(seeds: str = "3", first: str = "10") -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    texts, found = passages(), []
    with tempfile.TemporaryDirectory() as folder:
        bases = pretrain(texts[4 * ROWS :], Path(folder))
        for seed in range(int(first), int(first) + int(seeds)):
            torch.manual_seed(seed)
            dealt = random.Random(seed).sample(texts[: 4 * ROWS], 3 * ROWS)
            for kind, name, arguments in setups(*bases, dealt, Path(folder)):
                found.append({"kind": kind, "setup": name, "seed": seed} | audit(arguments, seed))
                print(*found[-1].values(), sep="\t", file=sys.stderr)
    print(summary(pd.DataFrame(found)))


if __name__ == "__main__":
    main(*sys.argv[1:])
