"""Tiny Hugging Face encoders and classifiers with random weights, and rows for them."""

import numpy as np
import pandas as pd
import torch
import transformers
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from leakgrid.utils.seeds import seeded

WORDS = [f"w{number}" for number in range(200)]
NAMES = ["pear", "apple", "fig"]
"""Not in their sorted order."""
SMALL = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}


def tokenizer(words=WORDS):
    vocabulary = {word: place for place, word in enumerate(["[PAD]", "[UNK]", "[CLS]", *words])}
    made = Tokenizer(models.WordLevel(vocabulary, "[UNK]"))
    made.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    made.post_processor = processors.TemplateProcessing("[CLS] $A", special_tokens=[("[CLS]", 2)])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=made, pad_token="[PAD]", unk_token="[UNK]")


def bert(kind="BertForSequenceClassification", **settings):
    usual = {"id2label": dict(enumerate(NAMES)), "max_position_embeddings": 32, "initializer_range": 0.1}
    with seeded(0):
        config = transformers.BertConfig(vocab_size=len(WORDS) + 3, **SMALL, **usual | settings)
        return getattr(transformers, kind)(config).eval()


def vit(kind="ViTForImageClassification"):
    config = transformers.ViTConfig(image_size=16, patch_size=4, id2label=dict(enumerate(NAMES)), **SMALL)
    with seeded(0):
        return getattr(transformers, kind)(config).eval()


def resnet():
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], num_labels=3)
    with seeded(0):
        return transformers.ResNetForImageClassification(config).eval()


def image_processor():
    """It resizes and then crops, so a second pass would change a picture again."""
    return transformers.BitImageProcessor(size={"shortest_edge": 20}, crop_size={"height": 16, "width": 16})


def saved(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return folder


def texts(count, seed=0):
    """The first word gives the class away, but in every fourth row."""
    draws = np.random.default_rng(seed)
    labels = draws.integers(3, size=count)
    hints = np.where(draws.random(count) < 0.25, draws.integers(3, size=count), labels)
    rows = [" ".join([WORDS[hint], *draws.choice(WORDS[3:], draws.integers(3, 9))]) for hint in hints]
    return pd.DataFrame({"text": rows, "label": np.array(NAMES)[labels]})


def pictures(folder, count, sizes=((12, 12),), seed=0):
    """In class folders, each class tinted with a colour. Gives the paths, in the order that they are read."""
    draws, paths = np.random.default_rng(seed), []
    for number in range(count):
        pixels = draws.integers(160, size=(*sizes[number % len(sizes)], 3), dtype=np.uint8)
        pixels[..., number % 3] += 90
        paths.append(folder / NAMES[number % 3] / f"{number}.png")
        paths[-1].parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(paths[-1])
    return sorted(paths)


def fitted(model, rows, labels, steps=40):
    """On all the texts at once, long enough to learn them by heart."""
    batch, wanted = tokenizer()(list(rows), padding=True, return_tensors="pt"), [*map(NAMES.index, labels)]
    optimizer = torch.optim.Adam([each for each in model.parameters() if each.requires_grad], 0.01)
    for _ in range(steps):
        optimizer.zero_grad()
        model(**batch, labels=torch.tensor(wanted)).loss.backward()
        optimizer.step()
    return model
