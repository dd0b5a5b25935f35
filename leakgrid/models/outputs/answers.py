"""What a model answers, as probabilities of named classes. Answers that contradict their kind are refused."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import special

from leakgrid.core.notice import Notice
from leakgrid.models.outputs.predicted_labels import (
    contradicted,
    from_top_label,
    inferred_order,
    is_confidence,
    no_threshold,
)
from leakgrid.readers.limits import MOST_CELLS, MOST_CLASSES, refuse_beyond
from leakgrid.readers.names import (
    are_whole,
    as_text,
    classes_of,
    codes_of,
    find,
    quoted,
    refuse_similar_labels,
    without_affix,
)
from leakgrid.utils.errors import InputError

Kind = Literal["probabilities", "logits", "labels", "values"]
Where = Callable[[int], str]
"""Where the user finds a row."""

SLACK = 0.01
"""Half precision leaves a sum of probabilities this far from 1."""
OVERSHOOT = 1e-3
"""Adding thousands of trees in float32 leaves a probability a little below 0 or above 1."""


@dataclass(frozen=True, eq=False)
class Answers:
    values: np.ndarray
    """Shaped (rows, columns). A single column is a label, or the score of the second of two classes."""
    classes: Sequence[Any] | None = None
    """Of the columns, where the model names them."""
    predicted: np.ndarray | None = None
    """The label that the model gave beside each row's scores, if it did."""
    trained: Sequence[str] = ()
    """The classes of its training rows, which are all that unnamed columns may cover."""

    @classmethod
    def joined(cls, batches: Sequence["Answers"]) -> "Answers":
        first = batches[0]
        if any(batch.values.shape[1] != first.values.shape[1] for batch in batches):
            raise InputError("the model gives another number of scores from one batch to the next")
        values = np.concatenate([batch.in_order(first.classes) for batch in batches])
        predicted = None if first.predicted is None else np.concatenate([b._labels() for b in batches])
        return replace(first, values=values, predicted=predicted)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: np.ndarray) -> "Answers":
        predicted = None if self.predicted is None else self.predicted[rows]
        return replace(self, values=self.values[rows], predicted=predicted)

    def are_labels(self) -> bool:
        return self.kind() == "labels" or bool(np.isin(self.values, (0, 1)).all())

    def agree(self, other: "Answers") -> bool:
        """Whether they are equal, but for the rounding by which one batch differs from another."""
        forms = [(a.values.shape, set(map(str, a.classes or ())), a.predicted is None) for a in (self, other)]
        if forms[0] != forms[1]:
            return False
        ours, theirs = self.values, other.in_order(self.classes)
        if ours.dtype.kind == theirs.dtype.kind == "f":
            return np.allclose(ours, theirs, rtol=1e-4, atol=1e-7)
        return np.array_equal(ours.astype(str), theirs.astype(str))

    def logits(self, kind: Kind, probabilities: np.ndarray) -> np.ndarray | None:
        """At the level that the model gave them, in the order of the probabilities that they became."""
        if kind != "logits" or self.values.shape[1] == 1:
            return None
        level = special.logsumexp(self.values.astype(np.float64), 1, keepdims=True)
        return np.log(probabilities.clip(1e-300)) + level

    @np.errstate(invalid="ignore")
    def kind(self) -> Kind:
        """The only kind that the values can well be."""
        values = self.values
        if values.dtype.kind != "f" and (values.shape[1] == 1 or values.dtype.kind not in "biu"):
            return "labels"
        if values.shape[1] == 1 and (values == values.round()).all():
            return "labels"
        if values.shape[1] == 1:
            return "probabilities" if _in_0_1(values).all() else "logits"
        shares = (values >= 0).all() and np.ptp(values.sum(1)) <= SLACK * values[0].sum()
        return "probabilities" if shares or _in_0_1(values).all() or add_up(values).mean() > 0.5 else "logits"

    def class_names(self, kind: Kind, labels: np.ndarray) -> tuple[str, ...]:
        """The class of each column. Unnamed columns are in the sorted order of the labels."""
        known, width = classes_of(labels), self.values.shape[1]
        if self.classes is not None and not _are_places(np.array(self.classes), known):
            return tuple(map(as_text, _without_affix(self.classes, known)))
        named = self._has_one_score() and (_codes(self.predicted, known) >= 0).any()
        if width == 1 and (kind == "labels" or named):
            given = self.values[:, 0] if self.predicted is None else self.predicted
            names = known if _are_places(given, known) else classes_of(labels, given[_named(given)])
            refuse_similar_labels(names)
            return names
        width = max(width, 2)
        if len(known) == width:
            return known
        if are_whole(known) and all(0 <= int(name) < width for name in known):
            return tuple(map(str, range(width)))
        if len(self.trained) == width:
            return tuple(self.trained)
        raise InputError(
            f"the model scores {width} classes, but the labels are {quoted(known)}; "
            "name the class of each score, in order, with --classes, or for a regressor give --outputs values"
        )

    def in_order(self, classes: Sequence[Any] | None) -> np.ndarray:
        """The values with their columns as another batch had them; a JSON object has no order."""
        if self.classes is None or classes is None or list(self.classes) == list(classes):
            return self.values
        if ((places := find(classes, self.classes)) < 0).any():
            raise InputError(
                f"the model's classes are once {quoted(classes)}, and once {quoted(self.classes)}"
            )
        return self.values[:, places]

    def probabilities(self, kind: Kind, classes: Sequence[str], where: Where) -> np.ndarray:
        """As `converted`, for the user's own rows, which are enough to tell probabilities from logits."""
        if kind == "logits" and self.values.dtype.kind == "f":
            alike = _in_0_1(self.values) if self.values.shape[1] == 1 else add_up(self.values)
            if alike.all() if self.values.shape[1] == 1 else alike.mean() > 0.5:
                raise InputError(
                    f"{where(int(alike.argmax()))}: the scores are probabilities, here and in most rows, "
                    "but were declared as logits; give --outputs probabilities"
                )
        return self.converted(kind, classes, where)

    def converted(self, kind: Kind, classes: Sequence[str], where: Where) -> np.ndarray:
        """One float64 column of probabilities for each of `classes`."""
        refuse_beyond(MOST_CLASSES, len(classes), "classes", "the model")
        refuse_beyond(MOST_CELLS, len(self.values) * len(classes), "scores", "the audit")
        if kind == "labels" and (self.predicted is not None or self.values.shape[1] == 1):
            given = self.values[:, 0] if self.predicted is None else self.predicted
            return from_top_label(_given_codes(given, classes, where), np.ones(len(self)), len(classes))
        if self.values.dtype.kind not in "biuf":
            raise InputError(f"{where(0)}: the output {quoted(self.values[0])} is text, not {kind}")
        scores = self.values.astype(np.float64, copy=False)
        # The logarithm of a probability of 0 is a fair logit.
        broken = np.isnan(scores) | np.isposinf(scores) | np.isneginf(scores).all(1, keepdims=True)
        refuse_rows(np.any(broken, axis=1), where, lambda row: f"a score is {scores[row][broken[row]][0]}")
        convert = {"probabilities": _from_probabilities, "logits": _from_logits, "labels": _from_one_hot}
        found = convert[kind](scores, where)
        if self.are_confidences(kind, classes):
            return from_top_label(_given_codes(self.predicted, classes, where), found[:, 1], len(classes))
        placed = self._placed(found, classes)
        rows, predicted = self._predicted_codes(classes)
        order = inferred_order(placed[rows], predicted) if rows.any() else None
        # A threshold can give every row one label, but a margin's sign cannot.
        if order is not None and (np.ptp(predicted) or kind == "logits"):
            return placed[:, order]
        return placed

    def are_confidences(self, kind: Kind, classes: Sequence[str]) -> bool:
        """Whether each row has only a label, and that label's probability."""
        if kind != "probabilities" or not self._has_one_score():
            return False
        return is_confidence(self.values[:, 0], pd.factorize(self.predicted)[0], len(classes))

    def contradiction(self, kind: Kind, probabilities: np.ndarray, classes: Sequence[str]) -> Notice | None:
        rows, predicted = self._predicted_codes(classes)
        if not rows.any():
            return None
        # A confidence in per cent would pass for a margin.
        is_margin = kind == "logits" and self._has_one_score()
        no_margin = is_margin and no_threshold(self.values[rows, 0], predicted)
        if not (no_margin or contradicted(probabilities[rows], predicted)):
            return None
        share = (probabilities[rows].argmax(1) != predicted).mean()
        return Notice(
            "contradiction",
            "the model's scores contradict its own labels on {share:.0%} of the rows, so they are not one "
            "score for each class; give another output, or --outputs labels",
            share=share,
        )

    def _labels(self) -> np.ndarray:
        return np.full(len(self), None) if self.predicted is None else self.predicted

    def _has_one_score(self) -> bool:
        """Beside a label, with nothing to say whose score it is."""
        return self.values.shape[1] == 1 and self.classes is None and self.predicted is not None

    def _predicted_codes(self, classes: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The rows that have the model's label, and its place. Labels that are no classes tell nothing."""
        rows = ~pd.isna(labels := self._labels())
        if self.values.shape[1] > 1 and (self.values[rows].argmax(1) == labels[rows].astype(object)).all():
            rows[:] = False  # They are only the places of the highest scores.
        codes = _codes(pd.Series(labels[rows]).infer_objects().to_numpy(), classes)
        return rows & (codes >= 0).all(), codes

    def _placed(self, found: np.ndarray, classes: Sequence[str]) -> np.ndarray:
        own = self.classes
        if own is None:
            own = self.trained if len(self.trained) == found.shape[1] < len(classes) else classes
        if found.shape[1] != len(own):
            raise InputError(f"the model scores {found.shape[1]} classes, not the {len(own)} {quoted(own)}")
        if tuple(map(as_text, own)) == tuple(classes):
            return found
        placed = np.zeros((len(found), len(classes)))
        placed[:, places_of(own, classes)] = found
        return placed


def places_of(own: Sequence[Any], classes: Sequence[str]) -> np.ndarray:
    """Where each of a model's own classes is among those of the audit."""
    in_place = _are_places(np.array(own), classes)
    places = np.array(own, np.int64) if in_place else find(_without_affix(own, classes), classes)
    if (places < 0).any() or len(set(places)) < len(places):
        raise InputError(f"the model's classes are {quoted(own)}, not {quoted(classes)}")
    return places


def _without_affix(own: Sequence[Any], classes: Sequence[str]) -> list[Any]:
    names = without_affix(own, classes)
    return [names.get(name, name) for name in own]


def label_codes(labels: np.ndarray, classes: Sequence[str], where: Where) -> np.ndarray:
    """The place of each true label among the classes."""
    codes, fault = codes_of(labels, classes), f"has no score column; the classes are {quoted(classes)}"
    refuse_rows(codes < 0, where, lambda row: f"the label {quoted([labels[row]])} {fault}")
    return codes


@np.errstate(invalid="ignore")
def add_up(scores: np.ndarray) -> np.ndarray:
    """Which rows are probabilities, allowing for the rounding that the scores show."""
    sample = scores[:: max(1, len(scores) // 2000)]
    decimals = next((d for d in range(6) if np.abs(sample - sample.round(d)).max() < 1e-7), 6)
    return _in_0_1(scores) & (np.abs(scores.sum(1) - 1) <= SLACK + scores.shape[1] * 0.5 * 10.0**-decimals)


def _from_probabilities(scores: np.ndarray, where: Where) -> np.ndarray:
    advice = "so these are not probabilities; for logits or log-probabilities give --outputs logits"
    refuse_rows(~_in_0_1(scores), where, lambda row: f"a score is {_furthest(scores[row]):g}, {advice}")
    if scores.shape[1] == 1:
        return np.hstack([1 - scores, scores]).clip(0, 1)
    refuse_rows(~add_up(scores), where, lambda row: f"the scores add up to {scores[row].sum():g}, {advice}")
    return scores.clip(0, 1)


def _from_logits(scores: np.ndarray, where: Where) -> np.ndarray:
    return special.softmax(np.hstack([np.zeros_like(scores), scores]) if scores.shape[1] == 1 else scores, 1)


def _from_one_hot(scores: np.ndarray, where: Where) -> np.ndarray:
    wrong = ~np.isin(scores, (0, 1)).all(1) | (scores.sum(1) != 1)
    refuse_rows(wrong, where, lambda row: "the outputs were declared as labels, but are not one 1 among 0s")
    return scores


def _codes(given: Any, classes: Sequence[str]) -> np.ndarray:
    return given.astype(np.int64) if _are_places(given, classes) else codes_of(given, classes)


def _given_codes(given: Any, classes: Sequence[str], where: Where) -> np.ndarray:
    codes, fault = _codes(given, classes), f"is not a label; the classes are {quoted(classes)}"
    refuse_rows(codes < 0, where, lambda row: f"the output {quoted([given[row]])} {fault}")
    return codes


def _are_places(given: np.ndarray, classes: Sequence[str]) -> bool:
    """A model that answers 0, 1 or 2 where the labels are words gives each class's place."""
    if given.dtype.kind not in "iuf" or (find(range(len(classes)), classes) >= 0).any() or are_whole(classes):
        return False
    return bool(np.isin(given, range(len(classes))).all())


def _named(given: np.ndarray) -> np.ndarray:
    """Which outputs can name a class: neither missing nor a fraction."""
    codes, distinct = pd.factorize(given)
    texts = pd.Series([as_text(value).replace(",", ".") for value in distinct])
    numbers = pd.to_numeric(texts, errors="coerce")
    return np.append(numbers.isna() | (numbers % 1 == 0), False)[codes]


def refuse_rows(wrong: np.ndarray, where: Where, why: Callable[[int], str]) -> None:
    if wrong.any():
        row = int(wrong.argmax())
        raise InputError(f"{where(row)}: {why(row)}")


def _in_0_1(scores: np.ndarray) -> np.ndarray:
    return (scores.min(1) >= -OVERSHOOT) & (scores.max(1) <= 1 + OVERSHOOT)


def _furthest(scores: np.ndarray) -> float:
    return scores[np.abs(scores - 0.5).argmax()]
