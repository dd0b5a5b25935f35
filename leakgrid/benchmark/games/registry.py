"""Every game by name. An attack names the one that it plays."""

from leakgrid.benchmark.games.exposure import ExposureGame
from leakgrid.benchmark.games.game import Game
from leakgrid.benchmark.games.inversion import InversionGame
from leakgrid.benchmark.games.membership import MembershipGame
from leakgrid.benchmark.games.one_run import OneRunGame

_GAMES: list[type[Game]] = [InversionGame, ExposureGame, MembershipGame, OneRunGame]
GAMES = {game.name: game for game in _GAMES}
