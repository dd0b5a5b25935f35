"""A grid with new entries: `--defense` and `--attack`. They meet what the grid's own meet, and no more."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from leakgrid.benchmark.grid import Grid, attacks_in, defenses_in, distinct
from leakgrid.benchmark.sweep import listed
from leakgrid.core.attack import Attack
from leakgrid.core.cell import Cell
from leakgrid.core.record import CONTROL, UNDEFENDED
from leakgrid.games.membership.attack import MembershipAttack
from leakgrid.readers.code import user_code
from leakgrid.reports.boards import grouped
from leakgrid.targets.given.target import Given
from leakgrid.utils.errors import InputError

BUDGETS = "queries", "references", "values", "rows"
"""Settings in which an entered attack may have less than the grid's own, but not more."""
CHALLENGE = {
    "membership": ("worst_case",),
    "attribute": ("column",),
    "exposure": ("format", "insertions", "canaries", "controls", "method", "samples"),
}
"""By game, the settings that say what is attacked, and how it is graded."""
ROWS = 1000
"""Membership attacks' budgets are compared at so many candidates."""


def with_entries(grid: Grid, defenses: Sequence[str], attacks: Sequence[str]) -> Grid:
    """With those attacks beside the grid's own, and with only those defenses and the controls.

    If no defense is given, a track keeps its controls alone, since the others are published.
    """
    if not (defenses or attacks):
        return grid
    cells, compared = grid.cells, tuple[str, ...]()
    if defenses or grid.protocol:
        undefended = [cell for cell in cells if cell.names[1] == UNDEFENDED] or cells
        controls, asked = (
            _read("--defense", defenses_in, each) for each in ([UNDEFENDED, CONTROL], defenses)
        )
        compared = (UNDEFENDED,) * (bool(asked) and controls[0] not in asked)
        cells = [
            replace(cell, training=training, outputs=outputs)
            for training, outputs in (*controls, *asked)
            for cell in undefended
            if not (training.name == CONTROL and isinstance(cell.target, Given))
        ]
    entered = [cell for attack in _read("--attack", attacks_in, attacks) for cell in _beside(attack, cells)]
    names = frozenset(cell.attack.label for cell in entered) - {cell.attack.label for cell in cells}
    return replace(grid, cells=distinct([*cells, *entered]), entered=names, only_compared=compared)


def _read(option: str, read: Callable[[Path, Any], list[Any]], entries: Sequence[str]) -> list[Any]:
    try:
        return [found for entry in listed(entries) for found in read(Path(), entry)]
    except InputError as error:
        raise InputError(f"{option}: {error}") from error


def _beside(attack: Attack, cells: Sequence[Cell]) -> list[Cell]:
    """The attack on each target and seed where the grid plays its game."""
    if not (peers := [cell for cell in cells if cell.attack.game == attack.game]):
        games = ", ".join(dict.fromkeys(cell.attack.game for cell in cells))
        raise InputError(f"--attack: {attack.name} plays the game {attack.game}, and this grid only {games}")
    by_target = grouped(peers, lambda cell: cell.target.label)
    attacks = {
        target: list({cell.attack.label: cell.attack for cell in own}.values())
        for target, own in by_target.items()
    }
    with user_code(f"checking the budget of {attack.name}"):
        return [
            replace(peer, attack=_held_to(attack, peer.attack, attacks[peer.target.label])) for peer in peers
        ]


def _held_to(attack: Attack, peer: Attack, peers: Sequence[Attack]) -> Attack:
    shared = [key for key in type(attack).model_fields if hasattr(peer, key)]
    fixed = {key: getattr(peer, key) for key in CHALLENGE.get(attack.game, ()) if key in shared}
    for key in set(BUDGETS) & set(type(attack).model_fields):
        if budgets := [getattr(each, key) for each in peers if hasattr(each, key)]:
            fixed[key] = max(budgets)
    held = attack.with_defaults(**fixed)
    for key, allowed in fixed.items():
        if (getattr(held, key) > allowed) if key in BUDGETS else (getattr(held, key) != allowed):
            raise InputError(
                f"--attack: this grid holds {key} to {allowed}, so {attack.name} cannot set it so"
            )
    if held.reference_count > (most := max(each.reference_count for each in peers)):
        raise InputError(
            f"--attack: {attack.name} asks for {held.reference_count} references, and this grid allows {most}"
        )
    if held.access == "white-box" and all(each.access != "white-box" for each in peers):
        raise InputError(f"--attack: {attack.name} needs the weights, which this grid's attacks do not get")
    if isinstance(held, MembershipAttack):
        if held.folds > max(each.folds for each in peers if isinstance(each, MembershipAttack)):
            raise InputError(f"--attack: {attack.name} is told of members, which this grid's attacks are not")
        most = max(each.budget(ROWS, ROWS) for each in peers if isinstance(each, MembershipAttack))
        if held.budget(ROWS, ROWS) > most:
            raise InputError(
                f"--attack: {attack.name} asks for more than this grid's {most / ROWS:g} queries a row"
            )
    return held
