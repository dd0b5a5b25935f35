"""The layers of a user's network that were swapped for DP-SGD."""

from leakgrid.reports.blocks import Row, Section, Table
from leakgrid.reports.results import Results


def section(results: Results) -> Section:
    swaps = {r.target: r.metrics["layers_swapped"] for r in results.records if "layers_swapped" in r.metrics}
    rows = [Row([target, str(swapped)]) for target, swapped in swaps.items()]
    note = "DP-SGD cannot train these layers. Only it got the changed network; the others got yours as it is."
    return Section.of("Your network", "", Table("Layers swapped", note, ["Target", "Swaps"], rows))
