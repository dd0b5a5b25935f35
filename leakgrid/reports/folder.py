"""A results folder's files, and keeping them private. It imports nothing heavy."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from leakgrid.utils.errors import InputError
from leakgrid.utils.files import write_atomically

DEFAULT_OUT = "leakgrid-out"
RECORDS, CEILINGS, OVERRULED = "records.json", "ceilings.json", "overruled.txt"
CSV, PAGE, BOARDS, SHARED_PAGE = "results.csv", "report.html", "leaderboard.md", "report-shared.html"
SCORECARD_MARKDOWN, SCORECARD_TEX, EXPORTED_ROWS = "scorecard.md", "scorecard.tex", "exported-rows.csv"
FILES = (
    RECORDS,
    CEILINGS,
    OVERRULED,
    CSV,
    PAGE,
    BOARDS,
    SHARED_PAGE,
    SCORECARD_MARKDOWN,
    SCORECARD_TEX,
    EXPORTED_ROWS,
)
STORE, IGNORE = "store", ".gitignore"
LOGS = "tensorboard/leakgrid"
"""A folder of our own, so that clearing it cannot touch a user's logs."""
PRIVATE = "# leakgrid's results here come from private rows."


def write_result(folder: Path, name: str, content: str | bytes) -> None:
    if private := is_private(folder):
        _ignore(folder, f"/{name}")
    write_atomically(folder / name, content, private=private)


def make_folder(folder: Path, name: str) -> None:
    if private := is_private(folder):
        _ignore(folder, f"/{name}/")
    (folder / name).mkdir(parents=True, exist_ok=True)
    if private:
        (folder / name).chmod(0o700)


def is_private(folder: Path) -> bool:
    return PRIVATE in _ignored(folder)


@contextmanager
def kept_private(folder: Path, sheets: Collection[str]) -> Iterator[None]:
    """Close the folder to other users and to git. Where the user keeps files too, close only the results.

    If nothing gets stored, what was made for this is taken away again.
    """
    store = folder / STORE
    made = [path for path in (store, folder / IGNORE, folder, *folder.parents) if not path.exists()]
    _close(folder, sheets)
    try:
        yield
    finally:
        with suppress(OSError):  # It ends at the first folder that is not empty.
            for path in made if store in made and not (folder / RECORDS).exists() else ():
                path.unlink() if path.name == IGNORE else path.rmdir()


def _close(folder: Path, sheets: Collection[str]) -> None:
    has_results = (folder / RECORDS).exists()
    stored = folder.glob(f"{STORE}/[!.]*")
    if not has_results and any(not re.search(r"-[0-9a-f]{24}$", path.name) for path in stored):
        raise InputError(f"{folder / STORE} holds files that are not leakgrid's; give another --out")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if _holds_only_results(folder, sheets):
            with suppress(PermissionError):  # It is another user's, so each file is closed instead.
                folder.chmod(0o700)
            _ignore(folder, PRIVATE, "*")
        _ignore(folder, PRIVATE, ".*.partial")
        make_folder(folder, STORE)
    except PermissionError as error:
        raise InputError(f"{folder} cannot be used as the results folder: {error.strerror}") from error
    if has_results:
        boards = (folder / BOARDS).read_text("utf-8", "replace") if (folder / BOARDS).exists() else ""
        for name in (*FILES, LOGS, *re.findall(r"\]\((pictures/[a-z0-9.-]+\.png)\)", boards)):
            if (path := folder / name).exists():
                _ignore(folder, f"/{name}")
                path.chmod(path.stat().st_mode & 0o700)


def _holds_only_results(folder: Path, sheets: Collection[str]) -> bool:
    if Path.cwd().is_relative_to(folder.resolve()) or (is_private(folder) and "*" not in _ignored(folder)):
        return False
    ours = {STORE, IGNORE, ".gitkeep", ".DS_Store"}
    if (folder / RECORDS).exists():
        ours |= {*FILES, *sheets, "pictures", "tensorboard", "junit.xml"}
    return all(path.name in ours or path.suffix == ".partial" for path in folder.iterdir())


def _ignored(folder: Path) -> list[str]:
    path = folder / IGNORE
    return path.read_text("utf-8", "replace").splitlines() if path.is_file() else []


def _ignore(folder: Path, *patterns: str) -> None:
    """Appended, since the file may be the user's own."""
    lines = _ignored(folder)
    if PRIVATE in lines and "*" in lines:
        return
    if lacking := [pattern for pattern in patterns if pattern not in lines]:
        with (folder / IGNORE).open("a+b") as file:
            file.seek(max(0, file.tell() - 1))
            unended = file.read() not in (b"", b"\n")
            file.write(("\n" * unended + "\n".join(lacking) + "\n").encode())
