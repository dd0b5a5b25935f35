"""Cells summarised over their seeds, and ranked."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import TypeVar

from leakgrid.core.metric import ACCURACY, R2, Metric
from leakgrid.core.notice import joined
from leakgrid.core.record import CONTROL, Record
from leakgrid.reports.blocks import Row, Table
from leakgrid.stats.intervals import Interval, mean_interval

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)

NO_CONTROL = f"The control is missing: add the defense {CONTROL} to see what no leakage scores."


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


@dataclass(frozen=True)
class Entry:
    """One cell, over all its seeds."""

    target: str
    defense: str
    attack: str
    records: Sequence[Record]

    @property
    def model(self) -> tuple[str, str]:
        return self.target, self.defense

    @property
    def cell(self) -> tuple[str, str, str]:
        return self.target, self.defense, self.attack

    @property
    def finished(self) -> list[Record]:
        return [record for record in self.records if record.status == "ok"]

    @property
    def is_control(self) -> bool:
        return self.records[0].is_control

    @property
    def is_given(self) -> bool:
        return self.records[0].is_given

    @property
    def utility(self) -> Metric:
        return R2 if self.by_seed(R2.column) else ACCURACY

    @property
    def problem(self) -> str | None:
        """Why the entry must not be ranked, if so."""
        if failed := len(self.records) - len(self.finished):
            return f"failed on {failed} of {len(self.records)} seeds"
        return next((record.warning for record in self.records if record.warnings), None)

    @property
    def attacker(self) -> str:
        """The attack, with the access and the knowledge that it had."""
        first = self.records[0]
        knowledge = "" if first.knowledge == "none" else f"; {first.knowledge}"
        return f"{self.attack} [{first.access}{knowledge}]"

    @property
    def epsilon(self) -> str:
        """The greatest epsilon spent, with its caveat."""
        guarantees = [record.guarantee for record in self.finished if record.guarantee]
        if not (greatest := max(guarantees, key=lambda guarantee: guarantee.epsilon, default=None)):
            return "none"
        return f"{greatest.epsilon:.2f}" + (f" ({joined(greatest.caveat, ', ')})" if greatest.caveat else "")

    def by_seed(self, column: str) -> dict[int, float]:
        return {r.seed: float(r.metrics[column]) for r in self.finished if column in r.metrics}

    def interval(self, column: str) -> Interval | None:
        values = self.by_seed(column)
        return mean_interval(list(values.values())) if values else None

    def interval_over_rows(self, column: str) -> Interval | None:
        """That of a typical seed, where the game gives one."""
        own = [interval for record in self.finished if (interval := record.interval(column))]
        return Interval(*map(fmean, zip(*own, strict=True))) if own else None

    def widest_interval(self, metric: Metric) -> Interval | None:
        """Over the rows or the seeds, whichever is wider: seeds that agree do not make up for few rows."""
        seeds, rows = self.interval(metric.column), self.interval_over_rows(metric.column)
        if seeds is None or rows is None:
            return seeds
        if sum(bool(record.interval(metric.column)) for record in self.finished) == 1:
            return Interval(seeds.value, rows.low, rows.high)
        low, high = min(seeds.low, rows.low), max(seeds.high, rows.high)
        return Interval(seeds.value, max(metric.least, low), min(metric.most, high))

    def mean(self, column: str) -> float | None:
        return interval.value if (interval := self.interval(column)) else None

    def mean_or_zero(self, column: str) -> float:
        """For sorting, where an entry without the figure must have a place too."""
        return self.mean(column) or 0.0

    def show(self, metric: Metric) -> str:
        if not self.finished:
            return "failed"
        bound = "≥ " if self.is_lower_bound(metric.column) else ""
        return bound + metric.show(self.interval(metric.column))

    def is_lower_bound(self, column: str) -> bool:
        """The estimate saturated on some seed, so the true figure may be higher."""
        return any(self.by_seed(f"{column}_is_lower_bound").values())


def entries_of(records: Iterable[Record]) -> list[Entry]:
    return [Entry(*cell, group) for cell, group in grouped(records, lambda record: record.cell).items()]


def applicable(records: Iterable[Record]) -> list[Record]:
    """Those that finished or failed. A failure stays on the boards, so that it is seen."""
    return [record for record in records if record.status != "not_applicable"]


def finished(entries: Iterable[Entry]) -> list[Entry]:
    """Those that finished on some seed."""
    return [entry for entry in entries if entry.finished]


def measuring(metric: Metric, entries: Iterable[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.by_seed(metric.column)]


def first_problem(entries: Iterable[Entry]) -> str | None:
    return next((entry.problem for entry in entries if entry.problem), None)


def paired_difference(first: Entry, second: Entry, column: str) -> Interval | None:
    """First minus second, over the seeds that both finished."""
    ours, theirs = first.by_seed(column), second.by_seed(column)
    differences = [ours[seed] - theirs[seed] for seed in ours if seed in theirs]
    return mean_interval(differences) if differences else None


def board(
    title: str,
    note: str,
    entries: Sequence[Entry],
    rank_by: Callable[[Entry], float | None],
    columns: dict[str, Callable[[Entry], str]],
) -> Table:
    """Lowest first, within each target and among all given models. Controls and failures get no rank."""
    rows = []
    for group in grouped(entries, lambda entry: entry.is_given or entry.target).values():
        figures = [(rank_by(entry), entry) for entry in group]
        ranked = [(f, e) for f, e in figures if f is not None and not e.problem and not e.is_control]
        places = {id(e): str(1 + sum(other < f for other, _ in ranked)) for f, e in ranked}
        for entry in sorted(group, key=lambda e: (e.is_control, int(places.get(id(e), len(group) + 1)))):
            place = "control" if entry.is_control else places.get(id(entry), entry.problem or "unranked")
            cells = [place, entry.target, entry.defense, entry.epsilon, entry.attacker]
            cells += [show(entry) for show in columns.values()]
            rows.append(Row(cells, "unsure" if entry.problem else "control" if entry.is_control else "plain"))
    if not any(entry.is_control or entry.is_given for entry in entries):
        note = f"{note} {NO_CONTROL}"
    return Table(title, note, ["Rank", "Target", "Defense", "ε", "Attack", *columns], rows)


def columns_of(*metrics: Metric) -> dict[str, Callable[[Entry], str]]:
    return {metric.title: partial(Entry.show, metric=metric) for metric in metrics}


def spans_of(*metrics: Metric) -> dict[str, Callable[[Entry], str]]:
    """As `columns_of`, but with the wider of the intervals over the rows and over the seeds."""

    def span(metric: Metric, entry: Entry) -> str:
        interval = entry.widest_interval(metric)
        return metric.span(interval) if interval else entry.show(metric)

    return {metric.title: partial(span, metric) for metric in metrics}


def highest_first(metric: Metric) -> Callable[[Entry], float | None]:
    return lambda entry: None if (mean := entry.mean(metric.column)) is None else -mean


def leakage_board(title: str, note: str, entries: Sequence[Entry], *metrics: Metric) -> Table:
    """The leakiest first, by the first metric, with utility beside it."""
    columns = columns_of(*metrics, *utilities(entries))
    return board(title, note, entries, highest_first(metrics[0]), columns).shareable()


def utilities(entries: Iterable[Entry]) -> list[Metric]:
    """Accuracy, R², or both."""
    return list(dict.fromkeys(entry.utility for entry in entries if entry.finished)) or [ACCURACY]
