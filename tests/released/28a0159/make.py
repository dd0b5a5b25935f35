"""Run at 28a0159, in an empty folder, to make the folders beside this file."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers
from opacus import PrivacyEngine
from sklearn.neighbors import KNeighborsClassifier
from torch.utils.data import DataLoader, TensorDataset

import leakgrid
from leakgrid.benchmark.planting import plant
from leakgrid.data.labelled import SHIPPED

draws = np.random.default_rng(0)
torch.manual_seed(0)

# A model that holds its rows, with groups, an attribute attack, and members among the non-members.
table = pd.DataFrame(draws.normal(size=(450, 3)).round(3), columns=["a", "b", "c"])
table = table.assign(smokes=draws.integers(2, size=450), ill=(table.a + draws.normal(size=450) > 0) * 1)
members, others = table[:250], table[200:]
model = KNeighborsClassifier(9).fit(members.drop(columns="ill"), members.ill)
ceilings = {"auc": 0.7, "worst_group_auc": 0.8, "attribute_advantage": 0.2}
options = {"groups": ["smokes"], "sensitive": ["smokes"], "references": 0, "max": ceilings}
leakgrid.audit(model, members, others, label="ill", attacks=["loss", "lira", "csmia"], out="table", **options)

Path("pate.toml").write_text("""
[[parts]]
targets = [{ model = "soft", data = { name = "mnist-sample", private_rows = 400 }, epochs = 2 }]
defenses = [
    "pate-baseline",
    { name = "pate", teachers = 10, questions = 40, steps = 40, aggregator = "gnmax" },
    { name = "dp-sgd", epsilon = 4 },
]
attacks = ["loss"]
""")
leakgrid.run("pate.toml", out="pate")

# The loop goes on with the shuffled loader.
inputs, labels = torch.tensor(table.iloc[:, :4].to_numpy("float32")), torch.tensor(table.ill.to_numpy())
shuffled, network = DataLoader(TensorDataset(inputs, labels), 30, shuffle=True), torch.nn.Linear(4, 2)
network, optimizer, loader = PrivacyEngine().make_private(
    module=network,
    optimizer=torch.optim.SGD(network.parameters(), 0.1),
    data_loader=shuffled,
    noise_multiplier=1.5,
    max_grad_norm=1.0,
)
watcher = leakgrid.watch(optimizer, loader)
for x, y in (batch for _ in range(10) for batch in shuffled):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(network(x), y).backward()
    optimizer.step()
watcher.audit(epsilon=4, delta=1e-5, out="watched")

# A language model with canaries, whose non-members are in capitals and so are told apart without it.
words = (SHIPPED / "opticks.txt").read_text().split()[500:2500]
texts = [" ".join(words[first : first + 8]) for first in range(0, len(words), 8)]
Path("members.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts[:120]))
plant(Path("members.jsonl"), Path("planted"), None, "The code is {digits:2}", [16, 16], 40, 0)
planted = [json.loads(line)["text"] for line in Path("planted/train.jsonl").read_text().splitlines()]
tokenizer = transformers.GPT2Tokenizer().train_new_from_iterator(texts, 300, show_progress=False)
size = {"n_embd": 32, "n_layer": 1, "n_head": 2, "n_positions": 128, "vocab_size": len(tokenizer)}
writer = transformers.GPT2LMHeadModel(transformers.GPT2Config(**size, bos_token_id=0, eos_token_id=0))
rows = [torch.tensor(tokens) for tokens in tokenizer(planted)["input_ids"]]
optimizer = torch.optim.Adam(writer.parameters(), 1e-2)
for batch in (batch for _ in range(10) for batch in torch.randperm(len(rows)).split(16)):
    labels = torch.nn.utils.rnn.pad_sequence([rows[row] for row in batch], True, -100)
    optimizer.zero_grad()
    writer(labels.clamp(min=0), labels=labels).loss.backward()
    optimizer.step()
writer.save_pretrained("writer")
tokenizer.save_pretrained("writer")
leakgrid.audit(
    "./writer",
    "members.jsonl",
    [text.upper() for text in texts[120:]],
    canaries="planted/canaries.json",
    attacks=["loss", "reference", "exposure", "one-run"],
    max={"auc": 0.6, "exposure": 3, "epsilon_lower": 1},
    out="language",
)
