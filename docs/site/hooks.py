"""MkDocs hooks. The site is laid out as the repository is, so that one link works in both."""

import re
from pathlib import Path

import reference
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[2]
SOURCES = "*.md", "LICENSE", "NOTICE", "CITATION.cff", "docs/*.md", "docs/site/*.css", "results/**/*.*"


def on_config(config: MkDocsConfig) -> None:
    (results,) = (entry["Results"] for entry in config.nav if isinstance(entry, dict) and "Results" in entry)
    boards = [{path.parent.name: _uri(path)} for path in sorted(ROOT.glob("results/*/leaderboard.md"))]
    results += [{"Leaderboards": boards}, *({p.stem: _uri(p)} for p in sorted(ROOT.glob("results/*.md")))]


def on_files(files: Files, config: MkDocsConfig) -> Files:
    of_theme = [file for file in files if file.src_dir != config.docs_dir]
    ours = [path for pattern in SOURCES for path in sorted(ROOT.glob(pattern))]
    return Files([*of_theme, *(File(_uri(path), str(ROOT), config.site_dir, False) for path in ours)])


def on_page_markdown(markdown: str, **_: object) -> str:
    """Put each table of reference.py in the place of the note that stands for it in the repository."""
    return re.sub(
        r"^<!-- generated: (\w+) -->\n.*", lambda m: getattr(reference, m[1])(), markdown, flags=re.M
    )


def _uri(path: Path) -> str:
    return path.relative_to(ROOT).as_posix()
