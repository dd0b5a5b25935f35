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
from leakgrid.targets.given.target import Given
from leakgrid.utils.errors import InputError

BUDGETS = "queries", "references", "values", "rows"
"""Settings in which an entered attack may have less than the grid's own, but not more."""
CHALLENGE = "worst_case", "column", "format", "insertions", "canaries", "controls", "method", "samples"
"""Settings that say what is attacked, and how it is graded."""
ROWS = 1000
"""Membership attacks' budgets are compared at so many candidates."""


def with_entries(grid: Grid, defenses: Sequence[str], attacks: Sequence[str]) -> Grid:
    """Only those defenses and the controls, under the grid's attacks and those that are given."""
    if not (defenses or attacks):
        return grid
    undefended = [cell for cell in grid.cells if cell.names[1] == UNDEFENDED] or grid.cells
    entered = [
        cell for attack in _read("--attack", attacks_in, attacks) for cell in _beside(attack, undefended)
    ]
    controls, asked = (_read("--defense", defenses_in, each) for each in ([UNDEFENDED, CONTROL], defenses))
    cells = [
        replace(cell, training=training, outputs=outputs)
        for training, outputs in (*controls, *asked)
        for cell in (*undefended, *entered)
        if not (training.name == CONTROL and isinstance(cell.target, Given))
    ]
    names = {cell.attack.label for cell in entered} - {cell.attack.label for cell in undefended}
    compared = (UNDEFENDED,) if asked and controls[0] not in asked else ()
    return replace(grid, cells=distinct(cells), entered=frozenset(names), only_compared=compared)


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
    return [
        replace(
            peer, attack=_held_to(attack, peer.attack, [p.attack for p in peers if p.target == peer.target])
        )
        for peer in peers
    ]


def _held_to(attack: Attack, peer: Attack, peers: Sequence[Attack]) -> Attack:
    shared = [key for key in type(attack).model_fields if hasattr(peer, key)]
    fixed = {key: getattr(peer, key) for key in CHALLENGE if key in shared}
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
    if isinstance(held, MembershipAttack):
        most = max(each.budget(ROWS, ROWS) for each in peers if isinstance(each, MembershipAttack))
        if held.budget(ROWS, ROWS) > most:
            raise InputError(
                f"--attack: {attack.name} asks for more than this grid's {most / ROWS:g} queries a row"
            )
    return held
