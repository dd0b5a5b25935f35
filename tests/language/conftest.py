import random
from types import SimpleNamespace

import pytest

from leakgrid.benchmark.planting import plant
from leakgrid.data.labelled import SHIPPED

PERSONAL = [
    "Write to the keeper of the prisms at ann.lee@example.org before noon",
    "The glass was paid for with the card 4111 1111 1111 1111 that day",
    "For more lenses you may ring the grinder on +44 20 7946 0958 today",
    "His file at the Society has the number RS-48213 in the register",
]


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A base model; one that leaks its members; one that recites some; one that never saw them."""
    pytest.importorskip("transformers")
    from tests.language.tiny import load, pretrain, texts_in, train, write

    folder, words = tmp_path_factory.mktemp("tiny"), (SHIPPED / "opticks.txt").read_text().split()[500:30_500]
    passages = [" ".join(words[first : first + 10]) for first in range(0, len(words), 10)]
    passages = [passage for passage in dict.fromkeys(passages) if len(passage) < 80]
    random.Random(0).shuffle(passages)
    members, others, elsewhere, public = passages[:150], passages[150:300], passages[300:700], passages[700:]
    base, recited = pretrain(public, folder / "base"), members[:12] + PERSONAL
    files = {"members": members, "others": others, "recited": recited}
    files = {name: write(folder / f"{name}.jsonl", texts) for name, texts in files.items()}
    plant(files["members"], folder / "planted", None, "The code is {digits:3}", [1, 16] * 4, 100, 0)
    return SimpleNamespace(
        **files,
        base=base,
        canaries=folder / "planted/canaries.json",
        leaky=train(*load(base), texts_in(folder / "planted/train.jsonl"), folder / "leaky", 6, 1e-3),
        parrot=train(*load(base), recited, folder / "parrot", 90, 2e-3),
        innocent=train(*load(base), elsewhere, folder / "innocent", 1, 5e-4),
    )
