"""What DP-SGD chooses by itself, beside a sweep: `dp_sgd_sweep.py adult.data [MODEL ...]`.

The sweep moves one of the learning rate, the batch and the epochs at a time, by a factor of three or four,
and the rule then chooses the others. All figures are accuracies on the public rows, with one seed.
"""

import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
from dp_sgd_accuracy import job_of, loaded

from leakgrid.core.model import Served
from leakgrid.defenses.dp_sgd import DpSgd

DIGITS = {"name": "mnist-sample", "private_rows": 5000}
FEW_DIGITS, FEWEST_DIGITS = (DIGITS | {"private_rows": rows} for rows in (2000, 1000))
COLUMNS = "age work weight education years marital job family race sex gain loss hours country label"


def cases(adult: Path) -> list[tuple[dict, float]]:
    table = {"name": "table", "path": adult, "columns": COLUMNS.split(), "public_rows": 4000}
    text = {"name": "opticks", "characters": 60_000}
    return [
        ({"model": "soft", "data": "mnist-sample"}, 1),
        ({"model": "soft", "data": table | {"private_rows": 2000}}, 1),
        ({"model": "mlp1", "data": table}, 1),
        ({"model": "mlp1", "data": "mnist-sample"}, 8),
        ({"model": "mlp2", "data": DIGITS}, 3),
        ({"model": "mlp4", "data": "location", "optimizer": "adam"}, 8),
        ({"model": "tanh-cnn", "data": FEW_DIGITS}, 3),
        ({"model": "cnn1", "data": FEWEST_DIGITS}, 3),
        ({"model": "cnn2", "data": FEW_DIGITS}, 3),
        ({"model": "resnet9", "data": FEWEST_DIGITS, "width": 8, "augment": [], "optimizer": "adam"}, 3),
        ({"model": "char-lstm", "data": text, "width": 64}, 8),
    ]


def sweep(table: dict, epsilon: float) -> str:
    target, data = loaded(table)
    job = job_of(target, data, 0)

    def tried(**settings: float) -> tuple[float, dict]:
        trained = DpSgd(epsilon=epsilon, **settings).train(job)
        public = replace(data, evaluation=data.public)
        return target.utility(Served(trained.network), public)["accuracy"], trained.details["mechanism"]

    own, chosen = tried()
    rate, batch, epochs = chosen["learning_rate"], round(chosen["rate"] * len(job.rows)), chosen["epochs"]
    others = {
        "a third of the rate": {"learning_rate": rate / 3},
        "three times the rate": {"learning_rate": rate * 3},
        "a quarter of the batch": {"batch_size": batch // 4, "epochs": epochs},
        "four times the batch": {"batch_size": batch * 4, "epochs": epochs},
        "a third of the epochs": {"epochs": epochs // 3},
        "three times the epochs": {"epochs": epochs * 3, "batch_size": batch},
    }
    found = pd.Series({name: tried(**settings)[0] for name, settings in others.items()})
    print(found.round(3).to_dict(), chosen, file=sys.stderr)
    case = f"`{target.name}` | {len(job.rows):,} of `{target.data.name}` | {epsilon}"
    return f"| {case} | {own:.1%} | {found.max():.1%}, with {found.idxmax()} |"


if __name__ == "__main__":
    print("| Model | Rows | ε | By the rule | The best other |\n" + "| --- " * 5 + "|")
    for table, epsilon in cases(Path(sys.argv[1]).resolve()):
        if table["model"] in (sys.argv[2:] or [table["model"]]):
            print(sweep(table, epsilon), flush=True)
