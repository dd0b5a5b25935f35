"""Small language models, and brute force to check the searches against."""

import itertools
import json
import math
from pathlib import Path

import pytest
import torch

from leakgrid.data.text import Opticks
from leakgrid.language.network import CausalNetwork
from leakgrid.language.tokenizers import Alphabet
from leakgrid.targets.trained.language_models import CharLstm
from leakgrid.utils.seeds import seeded

REFERENCE = Path(__file__).parents[2] / "shared" / "reference-values" / "exposure.json"


def small(model=CharLstm, characters=5000, **settings):
    """A target, its data and its untrained network."""
    target = model(data=Opticks(characters=characters), **{"width": 16} | settings)
    data = target.prepare(target.data.load(Path()))
    with seeded(0):
        return target, data, target.build(data).eval()


@torch.no_grad()
def brute_force(network, form):
    """Every candidate's cost in bits, each from a whole forward pass as in training."""
    texts = list(map("".join, itertools.product(*form.slots)))
    costs = {}
    for text, tokens in zip(texts, network.tokenizer.encode(texts), strict=True):
        logits = network(torch.tensor([[network.tokenizer.start, *tokens[:-1]]]))[0]
        costs[text] = -logits.double().log_softmax(-1)[range(len(tokens)), tokens].sum().item() / math.log(2)
    return costs


class Chain(CausalNetwork):
    """Each digit depends on its position and on the digit before it."""

    def __init__(self, first_weights, step_weights):
        super().__init__(Alphabet([*"0123456789", "", "\N{REPLACEMENT CHARACTER}"]))
        self.first = torch.tensor(first_weights).double().log()
        self.steps = torch.tensor(step_weights).double().log()

    def blank_state(self, prefixes):
        return torch.zeros(prefixes, 1, dtype=torch.long)

    def step(self, state, tokens):
        opening = state == 0
        logits = torch.where(opening, self.first, self.steps[state[:, 0] - 1, tokens.clamp(max=9)])
        return state + 1, logits


def reference_chains():
    """Toy models with independently computed ranks."""
    if not REFERENCE.exists():
        pytest.skip("needs the full reference values")
    cases = [case for case in json.loads(REFERENCE.read_text())["cases"] if case["kind"] == "exact_chain"]
    assert cases
    for case in cases:
        given = case["inputs"]
        yield Chain(given["first_weights"], given["step_weights"]), given["canaries"], case["outputs"]


def random_chain(digits, sharpness=1.0):
    weights = (sharpness * torch.randn(digits, 10, 10, generator=torch.Generator().manual_seed(0))).exp()
    return Chain(weights[0, 0].tolist(), weights[1:].tolist())


def downloads(name):
    try:
        return bool(pytest.importorskip("transformers").AutoConfig.from_pretrained(name))
    except OSError:
        return False
