"""The scorecard of a run, among any published rows, and what may be concluded from it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from leakgrid.core.metric import ACCURACY, Metric
from leakgrid.core.record import AS_GIVEN, CONTROL, UNDEFENDED, Record
from leakgrid.reports.results import Question, Results
from leakgrid.reports.scorecard.rows import LEADING, in_order, rows_of, shown
from leakgrid.stats.intervals import Interval, difference_interval

POINTS = 1, 3, 10
"""Of accuracy that one might give up."""
ACCURACY_TOLERANCE = 0.01
Line = dict[str, Any]
"""A row, without its empty cells."""


def interval_of(line: Line, metric: Metric) -> Interval | None:
    return Interval(*(line[end] for end in metric.ends)) if line.keys() >= set(metric.ends) else None


@dataclass(frozen=True)
class Board:
    """The rows of one target."""

    target: str
    lines: list[Line]
    """The undefended model, the others from the safest, those without a rank, and the control."""
    metrics: list[Metric]
    """Those that were measured. The first one ranks."""

    @classmethod
    def of(cls, lines: list[Line], questions: Sequence[Question]) -> Self:
        columns = {column.removesuffix("_low") for line in lines for column in line}
        metrics = list(dict.fromkeys(m for q in in_order(questions) for m in shown(q) if m.column in columns))

        def place(line: Line) -> tuple:
            figure = line.get(metrics[0].column, 0) if metrics else 0
            return not _is_undefended(line), is_control(line), "unranked" in line, figure

        return cls(lines[0]["target"], sorted(lines, key=place), metrics)

    @property
    def has_published(self) -> bool:
        return any(line["published"] for line in self.lines)

    def conclusions(self) -> list[str]:
        """The safest defense at each cost in accuracy, said once for the costs that share it."""
        bare = self.lines[0]
        if not _is_undefended(bare) or "accuracy" not in bare or not self.metrics:
            return ["No defense is ranked, since that takes the accuracy of the undefended model."]
        if "unranked" in bare:
            return [f"No defense is ranked, since the undefended model is in doubt: {bare['unranked']}."]
        metric, control = self.metrics[0], self.lines[-1]
        if is_control(control) and interval_of(control, metric) and not _leaks_more(bare, control, metric):
            return [
                "No defense is ranked, since the attacks do not tell the undefended model from the control."
            ]
        costs: dict[str, list[str]] = {}
        for points in POINTS:
            costs.setdefault(self._safest(bare["accuracy"] - points / 100), []).append(str(points))
        within = {
            found: _listed(some, "or") + " point" + "s" * (some != ["1"]) for found, some in costs.items()
        }
        return [f"Within {points} of the undefended accuracy, {found}" for found, points in within.items()]

    def _safest(self, least_accuracy: float) -> str:
        metric = self.metrics[0]
        ranked = [line for line in self.lines if "unranked" not in line and metric.column in line]
        affordable = [line for line in ranked if line.get("accuracy", 0) >= least_accuracy - 1e-9]
        if len(affordable) < 2:
            return "no defense can be ranked."
        best = min(affordable, key=lambda line: (line[metric.column], -line["accuracy"]))
        alike = [line for line in affordable if line is not best and not _leaks_more(line, best, metric)]
        if best is self.lines[0] or self.lines[0] in alike:
            why = "" if interval_of(best, metric) else " One seed gives no intervals."
            return f"no defense is shown to leak less than the undefended model.{why}"
        found = f"the safest is {best['defense']} ({metric.title}: {metric.number(best[metric.column])})."
        names = _listed([line["defense"] for line in alike], "and")
        return found + f" It cannot be told apart from {names}." * bool(alike)


@dataclass(frozen=True)
class Scorecard:
    frame: pd.DataFrame
    boards: list[Board]
    """Of the targets that have defenses to compare. The frame has the others too."""
    mismatches: list[str]
    """Where the controls differ from their published figures. Nothing is then ranked."""

    @classmethod
    def of(cls, results: Results) -> Self | None:
        """None unless some target has several defenses."""
        everything = [record for record in results.records if not record.sweep]
        records = [record for record in everything if not is_left_out(record)]
        frame, published, mismatches = rows_of(records, results.questions), results.published, []
        if published is not None and len(elsewhere := published[~published.defense.isin(frame.defense)]):
            mismatches = list(_mismatches(_lines(frame), _lines(published), results.questions))
            frame = pd.concat([frame, elsewhere.assign(published=True)], ignore_index=True)
        if mismatches:
            why = frame.get("unranked", pd.Series(index=frame.index, dtype=object))
            frame["unranked"] = why.where(frame.published | why.notna(), "the controls do not match")
        targets = [_lines(rows) for _, rows in frame.groupby("target", sort=False)]
        entered = any(record.entered for record in results.records)
        if not any(entered or _compares(lines) for lines in targets):
            return None
        if len(records) < len(everything):
            attacked = _lines(rows_of(everything, results.questions))
            targets = [_unless_beaten(Board.of(lines, results.questions), attacked) for lines in targets]
            frame = frame.reindex(columns=frame.columns.union(["unranked"], sort=False))
        boards = [Board.of(lines, results.questions) for lines in targets]
        ordered = pd.DataFrame([line for board in boards for line in board.lines], columns=frame.columns)
        boards = [board for board in boards if entered or _compares(board.lines)]
        return cls(ordered[[*LEADING, *ordered.columns.drop(list(LEADING))]], boards, mismatches)

    def conclusions(self, board: Board) -> list[str]:
        if not self.mismatches:
            return ["The controls match their published figures."] * board.has_published + board.conclusions()
        found = "; ".join(self.mismatches)
        return [f"Nothing is ranked, because the controls do not match their published figures: {found}."]


def is_left_out(record: Record) -> bool:
    """An entered attack is no part of a protocol, and the published rows have not faced it."""
    return bool(record.entered and record.protocol)


def is_control(line: Line) -> bool:
    return line["defense"].partition(" + ")[0] == CONTROL


def _compares(lines: list[Line]) -> bool:
    return sum(not is_control(line) for line in lines) > 1


def _is_undefended(line: Line) -> bool:
    return line["defense"] in (UNDEFENDED, AS_GIVEN)


def _lines(frame: pd.DataFrame) -> list[Line]:
    return [row.dropna().to_dict() for _, row in frame.iterrows()]


def _leaks_more(line: Line, other: Line, metric: Metric) -> bool:
    first, second = interval_of(line, metric), interval_of(other, metric)
    if f"{metric.column}_is_lower_bound" in other or not (first and second):
        return False
    return difference_interval(first, second).low > 0


def _unless_beaten(board: Board, attacked: list[Line]) -> list[Line]:
    """Its lines. One loses its rank if it leaks surely more in `attacked`, where entered attacks count."""
    ours = {line["defense"]: line for line in board.lines}
    for line in attacked if board.metrics else ():
        own = ours.get(line["defense"]) if line["target"] == board.target else None
        if own and _leaks_more(line, own, board.metrics[0]):
            ours[line["defense"]] = {"unranked": "an entered attack finds more"} | own
    return list(ours.values())


def _mismatches(own: list[Line], published: list[Line], questions: Sequence[Question]) -> Iterator[str]:
    """Another processor rounds otherwise, which moves a figure about as far as another seed does."""
    tolerances = {ACCURACY: ACCURACY_TOLERANCE}
    tolerances |= {q.metric: q.metric.drift.margin / 2 for q in in_order(questions) if q.metric.drift}
    for control in (UNDEFENDED, CONTROL):
        ours, theirs = (
            next((each for each in side if each["defense"] == control), {}) for side in (own, published)
        )
        for metric, tolerance in tolerances.items():
            if (wanted := theirs.get(metric.column)) is None:
                continue
            found, known = ours.get(metric.column), interval_of(theirs, metric)
            if found is None:
                yield f"{control} gave no {metric.column}"
            elif abs(found - wanted) > max(tolerance, (known.high - known.low) / 2 if known else 0):
                yield f"{metric.column} of {control} is {metric.number(found)}, not {metric.number(wanted)}"


def _listed(names: Sequence[str], conjunction: str) -> str:
    return f" {conjunction} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
