"""Fine-tune distilgpt2 on passages of the Penn Treebank, as a user would, and audit it.

    python studies/language_models.py ptb.train.txt --out DIR

Each step is kept in DIR, so that a second run only audits.
"""

import argparse
import json
import random
from pathlib import Path

import torch
import transformers

import leakgrid
from leakgrid.benchmark.planting import plant

BASE, TOKENS, PASSAGES = "distilbert/distilgpt2", 64, 300


def write_passages(source: Path, out: Path) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(BASE)
    tokens = tokenizer(" ".join(source.read_text().split()[2000:202_000]), verbose=False)["input_ids"]
    starts = random.Random(0).sample(range(0, len(tokens) - TOKENS, TOKENS), 4 * PASSAGES)
    rows = [json.dumps({"text": tokenizer.decode(tokens[start : start + TOKENS])}) + "\n" for start in starts]
    (out / "members.jsonl").write_text("".join(rows[:PASSAGES]))
    (out / "others.jsonl").write_text("".join(rows[PASSAGES : 2 * PASSAGES]))
    (out / "more-others.jsonl").write_text("".join(rows[PASSAGES:]))


def fine_tune(file: Path, folder: Path, epochs: int, rate: float) -> Path:
    if (folder / "model.safetensors").exists():
        return folder
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(BASE)
    tokenizer.pad_token = tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained(BASE).train()
    texts = [json.loads(line)["text"] for line in file.read_text().splitlines()]
    optimizer = torch.optim.AdamW(model.parameters(), rate, fused=True)
    for _ in range(epochs):
        for rows in torch.randperm(len(texts)).split(8):
            batch = tokenizer([texts[row] for row in rows], padding=True, return_tensors="pt")
            model(**batch, labels=batch.input_ids.where(batch.attention_mask == 1, -100)).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    tokenizer.save_pretrained(folder)
    model.save_pretrained(folder)
    return folder


def show(title: str, columns: list[str], *arguments: object, **options: object) -> None:
    results = leakgrid.audit(*arguments, **options).set_index("attack")
    print(f"\n{title}\n{results.reindex(columns=columns).round(3).to_string()}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    out = arguments.out
    out.mkdir(parents=True, exist_ok=True)
    write_passages(arguments.text, out)
    members, others, more = (out / f"{name}.jsonl" for name in ("members", "others", "more-others"))
    plant(members, out / "planted", None, "The random number is {digits:6}", [1, 4, 16] * 4, None, 0)
    once = fine_tune(members, out / "one-epoch", 1, 5e-5)
    thrice = fine_tune(out / "planted/train.jsonl", out / "three-epochs", 3, 1e-4)

    found, options = ["auc", "tpr_at_1pct", "extracted", "model_free_auc"], {"out": out / "audit"}
    show("One epoch", found, once, members, others, base=BASE, **options)
    show("The base model", found, BASE, members, others, **options)
    show("Three epochs", found, thrice, members, more, base=BASE, **options)
    found = ["exposure", *(f"exposure_at_{count}" for count in (1, 4, 16)), "extracted", "epsilon_lower"]
    options |= {"canaries": out / "planted/canaries.json"}
    show("Three epochs, canaries", found, thrice, base=BASE, **options)
    show("The base model, canaries", found, BASE, **options)


if __name__ == "__main__":
    main()
