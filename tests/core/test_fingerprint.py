import threading

import pytest
import torch
from sklearn.ensemble import RandomForestClassifier

from leakgrid.utils.fingerprint import fingerprint

SOURCE = """
import torch
from sklearn.tree import DecisionTreeClassifier
SETTINGS = {"max_depth": 3}
def helper(): return 1
class Network(torch.nn.Linear):
    def forward(self, rows): return super().forward(rows) * 2
def make(leaf):
    def train(inputs, labels, seed=0):
        return Network, [DecisionTreeClassifier(min_samples_leaf=leaf + helper(), **SETTINGS) for _ in inputs]
    return train
train = make(5)
"""


def of(source):
    exec(source, scope := {"__name__": "recipe"})
    return fingerprint(scope["train"])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (": 3", ": 4"),
        ("return 1", "return 2"),
        ("* 2", "* 3"),
        ("(5)", "(6)"),
        ("=0", "=1"),
        ("f + h", "f - h"),
    ],
)
def test_it_follows_all_that_a_function_can_reach(old, new):
    assert of(SOURCE) == of(SOURCE) != of(SOURCE.replace(old, new))


def test_models_count_by_their_settings_and_weights():
    assert fingerprint(RandomForestClassifier(5)) == fingerprint(RandomForestClassifier(5))
    assert fingerprint(RandomForestClassifier(5)) != fingerprint(RandomForestClassifier(6))
    network = torch.nn.Linear(3, 2)
    before = fingerprint(network)
    assert fingerprint(network) == before
    network.bias.data[0] += 1e-6
    assert fingerprint(network) != before


def test_what_cannot_be_read_never_matches():
    lock = threading.Lock()
    assert fingerprint(lock) != fingerprint(lock)
