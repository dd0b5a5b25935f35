"""Every component by name: the built-in ones, those of entry points, and those in a user's file."""

import re
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

from leakgrid.benchmark.file_plug_in import FILE_AND_CLASS, load_class
from leakgrid.core.attack import Attack
from leakgrid.core.component import Component
from leakgrid.core.defense import OutputDefense, ServingDefense, TrainingDefense
from leakgrid.core.target import BaseTarget, DataSource
from leakgrid.utils.errors import InputError, suggest

RESERVED = {
    *("given", "mnist", "omniglot"),
    *("none", "untrained", "dp-sgd", "pate", "pate-baseline", "quantization", "labels-only"),
    *("loss", "lira", "rmia", "one-run", "exposure", "probe", "mi-face"),
}
"""The engine, the gate and the reports draw conclusions from these names, so no plug-in may take one."""


def bare(name: str) -> str:
    """A name without its case and punctuation, so that "DP-SGD" and "dp_sgd" both mean dp-sgd."""
    return re.sub(r"[\s_-]", "", name.lower())


@dataclass(frozen=True)
class Catalog:
    """Classes are imported only when asked for, so a grid pays only for what it uses."""

    noun: str
    package: str
    """Holds the built-in ones, and names the group of entry points."""
    bases: tuple[type, ...]
    built_in: dict[str, str]

    @cached_property
    def entries(self) -> dict[str, EntryPoint]:
        """An installed plug-in takes a built-in's place, so that it keeps its name as leakgrid grows."""
        group = self.package
        found = {name: EntryPoint(name, f"{group}.{path}", group) for name, path in self.built_in.items()}
        for entry in entry_points(group=group):
            for name in [name for name in found if bare(name) == bare(entry.name)]:
                if name in RESERVED or not found.pop(name).module.startswith(f"{self.package}."):
                    raise InputError(f"the plug-in {entry.value} takes the name of the {self.noun} {name!r}")
            found[entry.name] = entry
        return found

    def __getitem__(self, name: str) -> Any:
        return self.find(name, Path())

    def find(self, name: str, folder: Path) -> Any:
        """The class of that name, or of FILE.py:Class, where the file is relative to `folder`."""
        if re.fullmatch(FILE_AND_CLASS, name.strip()):
            return self._checked(load_class(name.strip(), folder, self.bases), name)
        entry = next((entry for known, entry in self.entries.items() if bare(known) == bare(name)), None)
        if entry is None:
            raise InputError(f"there is no {self.noun} {name!r}; {suggest(name, self.entries)}")
        try:
            found = entry.load()
        except Exception as error:
            fault = f"the {self.noun} {name!r} ({entry.value}) cannot be loaded: {error!r}"
            raise InputError(fault) from error
        if getattr(self._checked(found, entry.value), "name", None) != entry.name:
            raise InputError(f"the {self.noun} {entry.value} must set its `name` to {entry.name!r}")
        return found

    def _checked(self, found: Any, where: str) -> Any:
        if not (isinstance(found, type) and issubclass(found, Component) and issubclass(found, self.bases)):
            bases = " or ".join(base.__name__.removeprefix("Base") for base in self.bases)
            raise InputError(f"the {self.noun} {where} is not a subclass of {bases}")
        unset = {name for name in found.__class_vars__ - {"name"} if not hasattr(found, name)}
        if undefined := sorted(found.__abstractmethods__ | unset):
            raise InputError(f"the {self.noun} {where} does not define {', '.join(undefined)}")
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
        "tanh-cnn": "trained.tanh_cnn:TanhCnn",
        "resnet9": "trained.resnet:Resnet9",
        "pretrained": "trained.pretrained:Pretrained",
        "char-lstm": "trained.language_models:CharLstm",
        "char-gru": "trained.language_models:CharGru",
        "char-cnn": "trained.language_models:CharCnn",
        "huggingface": "trained.language_models:HuggingFace",
        "given": "given.target:Given",
        "factory": "trained.factory:Factory",
    },
)
DATA = Catalog(
    "data set",
    "leakgrid.data",
    (DataSource,),
    {
        "mnist-sample": "mnist:MnistSample",
        "mnist": "mnist:Mnist",
        "fashion-mnist": "mnist:FashionMnist",
        "cifar-10": "cifar:Cifar10",
        "omniglot": "omniglot:Omniglot",
        "att-faces": "faces:AttFaces",
        "pilot-parliaments": "faces:PilotParliaments",
        "location": "location:Location",
        "banking77": "documents:Banking77",
        "opticks": "text:Opticks",
        "ptb": "text:PennTreebank",
        "text": "text:TextFile",
        "table": "table:TableFile",
        "documents": "documents:DocumentFile",
        "arrays": "arrays:Arrays",
        "images": "arrays:ImageFolder",
    },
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
        "pate-baseline": "pate.defense:PateBaseline",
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
)
ATTACKS = Catalog(
    "attack",
    "leakgrid.attacks",
    (Attack,),
    {
        "gamin": "gamin.attack:Gamin",
        "gamin-shared": "gamin.attack:GaminShared",
        "probe": "probe:Probe",
        "mi-face": "mi_face:MiFace",
        "eigen": "eigen:Eigen",
        "knockoff": "knockoff:Knockoff",
        "exposure": "exposure:Exposure",
        "loss": "membership.loss:Loss",
        "rmia": "membership.rmia:Rmia",
        "lira": "membership.lira:Lira",
        "stand-ins": "membership.rmia:StandIns",
        "whole-answer": "membership.whole_answer:WholeAnswer",
        "quantile": "membership.quantile:Quantile",
        "zlib": "membership.text:Zlib",
        "min-k": "membership.text:MinK",
        "min-k++": "membership.text:MinKPlusPlus",
        "reference": "membership.text:Reference",
        "windows": "membership.text:Windows",
        "error-zone": "membership.text:ErrorZone",
        "combined": "membership.text:Combined",
        "verbatim": "verbatim:Verbatim",
        "csmia": "csmia:Csmia",
        "weighted-csmia": "csmia:WeightedCsmia",
        "one-run": "membership.one_run:OneRun",
    },
)
