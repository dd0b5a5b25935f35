"""Take back a report's pass, and keep the rest of the report. It imports nothing heavy."""

import html
import re
from pathlib import Path

from leakgrid.reports.folder import BOARDS, OVERRULED, PAGE, SHARED_PAGE, write_result
from leakgrid.utils.files import write_atomically

PASS, ALL_PASSED = "Verdict: pass", "Every check passed."
UNFINISHED = "A later command has not finished in this folder, so these results may be of another model."
_HEADING = re.compile(f'(?:^|(?<=<h2>)|(?<="#s1">)|(?<=\n## )){PASS}')


def overrule_pass(folder: Path, verdict: str = "withdrawn", reason: str = UNFINISHED) -> None:
    """It holds until new results are written there, also if the report is written again."""
    paths = [folder / name for name in (PAGE, BOARDS, SHARED_PAGE) if (folder / name).is_file()]
    pages = {path: path.read_bytes().decode(errors="replace") for path in paths}
    passing = {path: page for path, page in pages.items() if _HEADING.search(page)}
    try:
        if passing:
            write_result(folder, OVERRULED, f"{verdict}\n{reason}\n")
        for path, page in passing.items():
            write_atomically(path, _overruled(page, verdict, reason), private=not path.stat().st_mode & 0o077)
    except OSError:  # A full disk still takes a word of the same length.
        for path in passing:
            with path.open("r+b") as file:
                for found in re.finditer(PASS.encode(), file.read()):
                    file.seek(found.start())
                    file.write(b"Verdict: none")
        (folder / OVERRULED).touch()


def as_it_stands(folder: Path, page: str) -> str:
    """A page or a heading, without its pass if that was overruled."""
    if not (folder / OVERRULED).is_file():
        return page
    verdict, _, reason = (folder / OVERRULED).read_text("utf-8", "replace").strip().partition("\n")
    return _overruled(page, html.escape(verdict) or "withdrawn", html.escape(reason) or UNFINISHED)


def _overruled(page: str, verdict: str, reason: str) -> str:
    page = page.replace(f'"good">\n<h2>{PASS}', f'"unsure">\n<h2>{PASS}')
    page = _HEADING.sub(lambda _: f"Verdict: {verdict}", page)
    return page.replace(ALL_PASSED, f"{reason} They met their ceilings.")
