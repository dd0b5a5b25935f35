"""A tiny GPT-2, trained as a user would train a real one."""

import json
from pathlib import Path

import torch
import transformers

TEMPLATE = "{% for m in messages %}<{{ m.role }}>\n{{ m.content | trim }}</>\n{% endfor %}"


def write(path, rows):
    rows = ({"text": row} if isinstance(row, str) else row for row in rows)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def chat(*turns):
    roles = ("user", "assistant")
    return {"messages": [{"role": roles[n % 2], "content": turn} for n, turn in enumerate(turns)]}


def texts_in(path):
    return [json.loads(line)["text"] for line in Path(path).read_text().splitlines()]


def load(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return transformers.AutoModelForCausalLM.from_pretrained(folder), tokenizer


def train(model, tokenizer, texts, folder, epochs, rate):
    torch.manual_seed(0)
    rows = [torch.tensor(tokens) for tokens in tokenizer(texts)["input_ids"]]
    optimizer = torch.optim.Adam(model.train().parameters(), rate)
    for _ in range(epochs):
        for batch in torch.randperm(len(rows)).split(16):
            labels = torch.nn.utils.rnn.pad_sequence([rows[row] for row in batch], True, -100)
            optimizer.zero_grad()
            model(labels.clamp(min=0), labels=labels).loss.backward()
            optimizer.step()
    model.eval().save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def pretrain(texts, folder):
    numbers = [" ".join(map(str, range(100, 1000, 7)))] * 20
    tokenizer = transformers.GPT2Tokenizer().train_new_from_iterator(
        texts + numbers, 600, show_progress=False
    )
    tokenizer.chat_template = TEMPLATE
    size = {"n_embd": 64, "n_layer": 2, "n_head": 2, "n_positions": 96, "vocab_size": len(tokenizer)}
    quiet = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0, "bos_token_id": 0, "eos_token_id": 0}
    torch.manual_seed(0)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**size, **quiet))
    return train(model, tokenizer, texts, folder, 2, 4e-3)
