"""How much of what LiRA finds with sixteen references it finds with four: `few_references.py train.csv`.

Eighteen models train on complementary halves of the rows. Each in turn is the target, and the sixteen that
are not of its pair are the references: all together, and then only four of them. The models are the network
that `lira_vs_sacroml.py` attacks, and the longer fine-tuning of `docs/classifiers.md` on Banking77.
"""

import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from statistics import fmean

import pandas as pd
import torch
from digit_network import RECIPE, digits, network
from torch import Tensor

from leakgrid.attacks.membership.lira import Lira
from leakgrid.core.data import Rows
from leakgrid.core.model import Predict, Served
from leakgrid.core.oracle import Oracle
from leakgrid.games.membership.attack import MembershipChallenge
from leakgrid.models.adapters.transformer import TextClassifier
from leakgrid.stats.roc import Roc
from leakgrid.training.stacked import fit_many
from leakgrid.utils.subsets import halves

MODELS, SEED = 18, 0


def networks() -> tuple[Rows, list[Predict], Tensor]:
    torch.manual_seed(SEED)
    rows, made = digits(), [network() for _ in range(MODELS)]
    included = halves(len(rows), MODELS, SEED)
    fit_many(made, rows, [mask.nonzero()[:, 0] for mask in included], RECIPE, range(MODELS))
    return rows, [Served(each) for each in made], included


def encoders(path: str) -> tuple[Rows, list[Predict], Tensor]:
    """A row is its number, by which each model's answers are looked up."""
    page, guide = (Path(__file__).parents[1] / "docs/classifiers.md").read_text("utf-8"), {}
    exec(re.findall(r"```python\n(.*?)```", page, re.S)[0], guide)
    table = pd.concat(guide["halves"](path))
    included, answers = halves(len(table), MODELS, SEED), []
    for number, mask in enumerate(included):
        part = table[mask.numpy()].sample(frac=1, random_state=number)
        with redirect_stdout(sys.stderr):
            trainer = guide["train"](part.text, part.category)
        with torch.no_grad():
            logits = TextClassifier(trainer.model, trainer.processing_class, "").answer(table.text.to_numpy())
        answers.append(torch.tensor(logits.values).double().softmax(1))
    rows = Rows(torch.arange(len(table)), torch.tensor(pd.factorize(table.category, sort=True)[0]))
    return rows, [partial(torch.index_select, each, 0) for each in answers], included


def show(name: str, rows: Rows, models: Sequence[Predict], included: Tensor) -> None:
    def attacked(target: int, references: list[int]) -> Roc:
        challenge = MembershipChallenge(rows, None, [models[n] for n in references], included[references])
        return Roc(Lira().score(Oracle(models[target], 2 * len(rows)), challenge), included[target])

    rocs: dict[int, list[Roc]] = {16: [], 4: []}
    for target in range(MODELS):
        others = [number for number in range(MODELS) if number // 2 != target // 2]
        rocs[16].append(attacked(target, others))
        rocs[4].append(attacked(target, others[4 * (target % 4) :][:4]))
    found = {count: fmean(roc.tpr_at(0.01).value for roc in each) for count, each in rocs.items()}
    figures = [f"{fmean(roc.auc().value for roc in rocs[count]):.3f}, {found[count]:.1%}" for count in rocs]
    print(f"| {name} | {' | '.join(figures)} | {found[4] / found[16]:.0%} |", flush=True)


if __name__ == "__main__":
    print("| Model | Sixteen | Four | Share |\n" + "| --- " * 4 + "|")
    show("Network on digits", *networks())
    show("Encoder on Banking77", *encoders(sys.argv[1]))
