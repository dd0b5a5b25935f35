"""How many people each leaf of a model's trees holds. Whoever gets the model can read a small leaf's path."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from leakgrid.models.inspection.contents import objects_in
from leakgrid.readers.code import user_code
from leakgrid.readers.examples import Inputs, take
from leakgrid.utils.errors import InputError

BATCH_ROWS = 8192
"""Members that are sent through XGBoost's trees at once."""

log = logging.getLogger(__name__)


def leaf_sizes(model: Any, members: Inputs, ask: Callable[[Inputs], Any]) -> np.ndarray | None:
    """`ask` runs the whole model, whose steps prepare the rows that its boosters take."""
    parts = list(objects_in(model))
    try:
        sizes = [size for part in parts for size in _stored_leaf_sizes(part)]
        sizes += _xgboost_leaf_sizes(parts, members, ask)
    except InputError as error:  # The attacks do not depend on it, and part of a count would mislead.
        log.warning("The model's leaves were not counted: %s", error)
        return None
    return np.concatenate(sizes) if sizes else None


def _is(part: Any, library: str, name: str) -> bool:
    return any(kind.__name__ == name and kind.__module__.startswith(library) for kind in type(part).__mro__)


def _stored_leaf_sizes(part: Any) -> Iterator[np.ndarray]:
    """These keep the count themselves."""
    if _is(part, "sklearn", "Tree"):
        yield part.n_node_samples[part.children_left < 0]
    elif _is(part, "sklearn", "TreePredictor"):
        yield part.nodes["count"][part.nodes["is_leaf"] == 1]
    elif _is(part, "lightgbm", "Booster"):
        for line in part.model_to_string(num_iteration=-1).splitlines():
            if line.startswith("leaf_count="):
                yield np.array(line.partition("=")[2].split(), np.int64)


def _xgboost_leaf_sizes(parts: list[Any], members: Inputs, ask: Callable[[Inputs], Any]) -> list[np.ndarray]:
    """XGBoost keeps only sums of second derivatives, so the rows that reach each booster are recorded."""
    if not (boosters := [part for part in parts if _is(part, "xgboost", "Booster")]):
        return []
    from xgboost import Booster, DMatrix

    counts: dict[tuple[int, int], np.ndarray] = {}
    latest: dict[int, np.ndarray] = {}

    def recording(place: int, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(data: Any, *arguments: Any, **options: Any) -> Any:
            rows = data
            if not isinstance(data, DMatrix):
                rows = DMatrix(data, missing=options.get("missing", np.nan), enable_categorical=True)
            leaves = Booster.predict(boosters[place], rows, pred_leaf=True, validate_features=False)
            latest[place] = leaves.reshape(rows.num_row(), -1)
            return method(data, *arguments, **options)

        return call

    trees = [place for place, booster in enumerate(boosters) if '"gblinear"' not in booster.save_config()]
    try:
        for place in trees:
            for name in ("predict", "inplace_predict"):
                setattr(boosters[place], name, recording(place, getattr(boosters[place], name)))
        for start in range(0, members.shape[0] if trees else 0, BATCH_ROWS):
            with user_code("sending the members through its trees"):
                ask(take(members, slice(start, start + BATCH_ROWS)))
            while latest:
                place, leaves = latest.popitem()
                for tree, reached in enumerate(leaves.T.astype(np.int32)):
                    before = counts.get((place, tree), np.zeros(0, np.int64))
                    counts[place, tree] = np.bincount(reached, minlength=len(before))
                    counts[place, tree][: len(before)] += before
    finally:
        for booster in boosters:
            with suppress(AttributeError):
                del booster.predict, booster.inplace_predict
    if set(trees) - {place for place, _ in counts}:
        raise InputError("some of its XGBoost models are asked in another process, or not at all")
    return [sizes[sizes > 0] for sizes in counts.values()]
