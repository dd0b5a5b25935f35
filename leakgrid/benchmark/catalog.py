"""Every component by name: the built-in ones, and those that other packages add through entry points."""

import re
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from leakgrid.core.attack import Attack
from leakgrid.core.defense import OutputDefense, ServingDefense, TrainingDefense
from leakgrid.core.target import BaseTarget, DataSource
from leakgrid.utils.errors import InputError, suggest


def bare(name: str) -> str:
    """A name without its case and punctuation, so that "DP-SGD" and "dp_sgd" both mean dp-sgd."""
    return re.sub(r"[\s_-]", "", name.lower())


@dataclass(frozen=True)
class Catalog:
    """Classes are imported only when asked for, so a grid pays only for what it uses."""

    noun: str
    package: str
    bases: tuple[type, ...]
    built_in: dict[str, str]
    group: str
    later: tuple[str, ...] = ()
    """Built-in names that came after the first release. A plug-in that has one of them keeps it."""

    @cached_property
    def entries(self) -> dict[str, EntryPoint]:
        found = {n: EntryPoint(n, f"{self.package}.{path}", self.group) for n, path in self.built_in.items()}
        for entry in entry_points(group=self.group):
            found = {
                n: e
                for n, e in found.items()
                if not (n in self.later and bare(n) == bare(entry.name) and e.value.startswith(self.package))
            }
            if any(bare(entry.name) == bare(name) for name in found):
                raise InputError(
                    f"the plug-in {entry.value} takes the name of the {self.noun} {entry.name!r}"
                )
            found[entry.name] = entry
        return found

    def __getitem__(self, name: str) -> Any:
        entry = next((entry for known, entry in self.entries.items() if bare(known) == bare(name)), None)
        if entry is None:
            raise InputError(f"there is no {self.noun} {name!r}; {suggest(name, self.entries)}")
        try:
            found = entry.load()
        except Exception as error:
            raise InputError(
                f"the {self.noun} {name!r} ({entry.value}) cannot be loaded: {error!r}"
            ) from error
        if not (isinstance(found, type) and issubclass(found, self.bases)):
            bases = " or ".join(base.__name__.removeprefix("Base") for base in self.bases)
            raise InputError(f"the {self.noun} {name!r} ({entry.value}) is not a subclass of {bases}")
        if getattr(found, "name", None) != entry.name:
            raise InputError(f"the {self.noun} {entry.value} must set its `name` to {entry.name!r}")
        return found


MODELS = Catalog(
    "model",
    "leakgrid.targets",
    (BaseTarget,),
    {
        "soft": "trained.classifiers:Soft",
        "mlp1": "trained.classifiers:Mlp1",
        "mlp2": "trained.classifiers:Mlp2",
        "mlp4": "trained.classifiers:Mlp4",
        "cnn1": "trained.classifiers:Cnn1",
        "cnn2": "trained.classifiers:Cnn2",
        "char-lstm": "text.characters:CharLstm",
        "char-gru": "text.characters:CharGru",
        "char-cnn": "text.characters:CharCnn",
        "huggingface": "text.huggingface:HuggingFace",
        "given": "given.target:Given",
        "factory": "trained.factory.target:Factory",
    },
    group="leakgrid.targets",
    later=(
        "given",
        "mlp4",
    ),
)
DATA = Catalog(
    "data set",
    "leakgrid.data",
    (DataSource,),
    {
        "mnist-sample": "mnist:MnistSample",
        "mnist": "mnist:Mnist",
        "fashion-mnist": "mnist:FashionMnist",
        "omniglot": "omniglot:Omniglot",
        "att-faces": "faces:AttFaces",
        "pilot-parliaments": "faces:PilotParliaments",
        "location": "location:Location",
        "opticks": "text:Opticks",
        "ptb": "text:PennTreebank",
        "text": "text:TextFile",
        "table": "own:TableFile",
        "arrays": "own:Arrays",
        "images": "own:ImageFolder",
    },
    group="leakgrid.data",
    later=("location",),
)
DEFENSES = Catalog(
    "defense",
    "leakgrid.defenses",
    (TrainingDefense, OutputDefense, ServingDefense),
    {
        "none": "plain:Plain",
        "untrained": "plain:Untrained",
        "dp-sgd": "dp_sgd:DpSgd",
        "pate": "pate:Pate",
        "pate-baseline": "pate.baseline:PateBaseline",
        "weight-decay": "weight_decay:WeightDecay",
        "dropout": "dropout:Dropout",
        "fewer-epochs": "fewer_epochs:FewerEpochs",
        "lora": "lora:Lora",
        "quantization": "quantization:Quantization",
        "rounding": "rounding:Rounding",
        "labels-only": "labels_only:LabelsOnly",
        "noise": "noise:OutputNoise",
        "top-k": "top_k:TopK",
        "label-smoothing": "label_smoothing:LabelSmoothing",
        "relaxloss": "relaxloss:RelaxLoss",
        "hamp": "hamp:Hamp",
        "memguard": "memguard:MemGuard",
    },
    group="leakgrid.defenses",
    later=("noise", "top-k", "label-smoothing", "relaxloss", "hamp", "memguard", "fewer-epochs", "lora"),
)
ATTACKS = Catalog(
    "attack",
    "leakgrid.attacks",
    (Attack,),
    {
        "gamin": "gamin.paper:Gamin",
        "gamin-shared": "gamin.shared:GaminShared",
        "probe": "probe:Probe",
        "mi-face": "mi_face:MiFace",
        "eigen": "eigen:Eigen",
        "knockoff": "knockoff:Knockoff",
        "exposure": "exposure:Exposure",
        "loss": "membership.loss:Loss",
        "rmia": "membership.rmia:Rmia",
        "lira": "membership.lira:Lira",
        "stand-ins": "membership.stand_ins:StandIns",
        "whole-answer": "membership.whole_answer:WholeAnswer",
        "quantile": "membership.quantile:Quantile",
        "zlib": "text.alone:Zlib",
        "min-k": "text.alone:MinK",
        "min-k++": "text.alone:MinKPlusPlus",
        "reference": "text.with_base:Reference",
        "windows": "text.with_base:Windows",
        "error-zone": "text.with_base:ErrorZone",
        "combined": "text.combined:Combined",
        "verbatim": "text.verbatim:Verbatim",
        "csmia": "csmia:Csmia",
        "weighted-csmia": "csmia:WeightedCsmia",
        "one-run": "membership.one_run:OneRun",
    },
    group="leakgrid.attacks",
    later=(
        "eigen",
        "knockoff",
        "stand-ins",
        "whole-answer",
        "quantile",
        "csmia",
        "weighted-csmia",
        "zlib",
        "min-k",
        "min-k++",
        "reference",
        "windows",
        "error-zone",
        "combined",
        "verbatim",
    ),
)
