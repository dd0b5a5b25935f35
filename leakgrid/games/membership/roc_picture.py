"""ROC curves on logarithmic axes. Pillow draws them: importing matplotlib takes longer than a small audit."""

import io
import math
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from leakgrid.reports.plots import COLOURS, MOST_PANELS_ACROSS

SCALE = 2
"""Drawn this much larger and then reduced, which smooths the lines."""
SIDE, LEFT, TOP, BOTTOM, LINE = (SCALE * pixels for pixels in (280, 70, 66, 46, 16))

Curves = Mapping[str, np.ndarray]
"""By attack, points shaped (points, 2): the false-positive and the true-positive rate."""


def roc_png(panels: Mapping[str, Curves]) -> bytes:
    """One panel for each title, and one legend."""
    spec = find_spec("matplotlib")
    assert spec is not None
    font = ImageFont.truetype(Path(str(spec.origin)).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", 12 * SCALE)
    attacks = list(dict.fromkeys(attack for curves in panels.values() for attack in curves))
    colours = {attack: COLOURS[place % len(COLOURS)] for place, attack in enumerate(attacks)}
    across, width, height = min(len(panels), MOST_PANELS_ACROSS), LEFT + SIDE + LINE, TOP + SIDE + BOTTOM
    legend = 3 * LINE + round(max(map(font.getlength, attacks)))
    picture = Image.new("RGB", (across * width + legend, math.ceil(len(panels) / across) * height), "white")
    for place, (title, curves) in enumerate(panels.items()):
        picture.paste(
            _panel(title, curves, colours, font), (place % across * width, place // across * height)
        )
    draw, left = ImageDraw.Draw(picture), across * width
    for place, (attack, colour) in enumerate(colours.items()):
        level = TOP + (place + 0.5) * LINE
        draw.line([(left, level), (left + 1.5 * LINE, level)], colour, 2 * SCALE)
        draw.text((left + 2 * LINE, level), attack, "black", font, "lm")
    picture.reduce(SCALE).save(content := io.BytesIO(), "png")
    return content.getvalue()


def _panel(
    title: str, curves: Curves, colours: Mapping[str, str], font: ImageFont.FreeTypeFont
) -> Image.Image:
    lowest = min(0.1, *(curve[0, 0] for curve in curves.values()))

    def at(false: float, true: float) -> tuple[float, float]:
        x, y = (SIDE * math.log(max(rate, lowest)) / math.log(lowest) for rate in (false, true))
        return LEFT + SIDE - x, TOP + y

    panel = Image.new("RGB", (LEFT + SIDE + LINE, TOP + SIDE + BOTTOM), "white")
    draw = ImageDraw.Draw(panel)
    draw.text((LEFT + SIDE // 2, TOP + SIDE + 2 * LINE), "False-positive rate", "black", font, "mm")
    draw.text((LEFT + SIDE // 2, TOP - LINE // 2), title, "black", font, "md", align="center")
    for power in range(math.floor(-math.log10(lowest) + 1e-9) + 1):
        (x, y), tick = at(10**-power, 10**-power), f"{10**-power:.{power}f}"
        draw.line([(x, TOP), (x, TOP + SIDE)], "#ebebeb", SCALE)
        draw.line([(LEFT, y), (LEFT + SIDE, y)], "#ebebeb", SCALE)
        draw.text((x, TOP + SIDE + LINE // 3), tick, "black", font, "ma")
        draw.text((LEFT - LINE // 3, y), tick, "black", font, "rm")
    draw.rectangle((LEFT, TOP, LEFT + SIDE, TOP + SIDE), outline="#ccc", width=SCALE)
    draw.line([at(lowest, lowest), at(1, 1)], "#999", SCALE)
    for attack, curve in curves.items():
        draw.line([at(*point) for point in curve], colours[attack], 2 * SCALE, "curve")
    upright = Image.new("RGB", (SIDE, LINE), "white")
    ImageDraw.Draw(upright).text((SIDE // 2, LINE // 2), "True-positive rate", "black", font, "mm")
    panel.paste(upright.rotate(90, expand=True), (0, TOP))
    return panel
