"""Why a low figure may say more about the attack than about the model."""

import math
from collections.abc import Sequence

from leakgrid.core.record import Record
from leakgrid.reports.boards import Entry

UNCALIBRATED = ("loss", "stand-ins")
"""Attacks with no reference model that was trained as the target was."""
WEAK_ON_CONVOLUTIONS = ("gamin", "gamin-shared", "mi-face")
FEWEST_INVERSION_QUERIES = 3000


def too_weak(entries: Sequence[Entry]) -> str | None:
    """Why these attacks of one game cannot clear a model by themselves, if so."""
    names = [entry.attack.partition("(")[0] for entry in entries]
    if all(name in UNCALIBRATED for name in names):
        alone = "and stand-ins alone, which can miss" if len(entries) > 1 else "alone, which misses most of"
        return f"by the loss attack {alone} what LiRA finds; run lira or rmia, or give --accept-loss-only"
    if entries[0].records[0].game == "inversion" and all(
        name in WEAK_ON_CONVOLUTIONS or (entry.records[0].queries or 0) < FEWEST_INVERSION_QUERIES
        for name, entry in zip(names, entries, strict=True)
    ):
        return (
            f"by weak attacks alone; run probe with over {FEWEST_INVERSION_QUERIES:,} queries, "
            "or give --accept-loss-only"
        )
    return None


def blind_spot(entry: Entry, metric: str, ceiling: float) -> str | None:
    """Why the entry could not have shown a figure above the ceiling, if so."""
    if entry.is_lower_bound(metric):
        return "the estimate saturated, so the true figure may be higher"
    if (most := min(_most(record, metric) for record in entry.finished)) <= ceiling:
        remedy = "a format with more candidates" if metric == "exposure" else "more guesses"
        return f"this attack can show at most {most:.2f}, whatever leaks; it needs {remedy}"
    return None


def _most(record: Record, metric: str) -> float:
    score = record.details.get("score", {})
    if metric == "exposure":  # At best, the canaries take ranks 1, 2, 3 and so on.
        canaries = sum(secret["insertions"] > 0 for secret in score["secrets"])
        return float(record.metrics["exposure_ceiling"]) - math.log2(math.factorial(canaries)) / canaries
    return score["ceiling"] if metric == "epsilon_lower" else math.inf
