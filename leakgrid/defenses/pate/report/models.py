"""A run's trained models, each once, however many attacks and output defenses followed it."""

from collections.abc import Iterable
from typing import Any

from leakgrid.core.metric import Metric
from leakgrid.core.record import Record
from leakgrid.reports.boards import Entry, entries_of, grouped

ACCURACY = Metric("accuracy", "Student accuracy", 2, percent=True)
ANSWERED = Metric("answered", "Answered", 0)

Settings = dict[str, Any]


class TrainedCell(Entry):
    @property
    def settings(self) -> Settings:
        return self.records[0].settings

    @property
    def training(self) -> Settings:
        return self.settings.get("training", {"name": self.defense})

    @property
    def is_student(self) -> bool:
        return self.training["name"] == "pate"

    @property
    def has_every_row(self) -> bool:
        """The other games choose the training rows themselves: membership keeps only half."""
        return self.records[0].game == "inversion"

    @property
    def task(self) -> str:
        """Equal for models that learnt from the same rows, which alone can be compared."""
        return self.target if self.has_every_row else f"{self.target}, {self.records[0].game} game"

    @property
    def epsilons(self) -> list[float]:
        return [record.guarantee.epsilon for record in self.finished if record.guarantee]

    def show_mean(self, metric: Metric) -> str:
        mean = self.mean(metric.column)
        return "n/a" if mean is None else metric.number(mean)


def trained_models(records: Iterable[Record]) -> list[TrainedCell]:
    """Where there is a choice, the cell whose accuracy no output defense alters."""
    cells = [TrainedCell(**vars(entry)) for entry in entries_of(records) if entry.finished]
    return [
        min(group, key=lambda model: (bool(model.settings.get("outputs")), -len(model.finished)))
        for group in grouped(cells, lambda model: (model.task, repr(model.training))).values()
    ]
