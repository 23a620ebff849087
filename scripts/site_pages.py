"""MkDocs hooks. The manual's links are written for the repository, and some of them leave docs/.

So the README becomes the home page, and each other file that is linked to becomes a page too.
"""

import os
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[1]
DOCS, README = ROOT / "docs", ROOT / "README.md"
LINK = re.compile(r"(?<=\]\()(?!https?:)[\w./-]+(?=[)#])")
LANGUAGES = {".c": "c", ".jl": "julia", ".py": "python", ".txt": "cmake"}
_sources = {}


def page_of(path):
    if path == README:
        return "index.md"
    if path.is_relative_to(DOCS):
        return str(path.relative_to(DOCS))
    return f"repository/{path.relative_to(ROOT)}".removesuffix(".md") + ".md"


def as_markdown(path):
    if path.suffix == ".md":
        return path.read_text()
    code = f"````{LANGUAGES.get(path.suffix, '')}\n{path.read_text()}````"
    return f"---\nsearch: {{exclude: true}}\n---\n# {path.relative_to(ROOT)}\n\n{code}\n"


def on_files(files, config):
    _sources.clear()
    pending = [README, *DOCS.rglob("*.md")]
    while pending:
        path = pending.pop()
        if page_of(path) in _sources or not path.is_file():  # MkDocs reports the broken link
            continue
        _sources[page_of(path)] = path
        if not path.is_relative_to(DOCS):
            files.append(File.generated(config, page_of(path), content=as_markdown(path)))
        if path.suffix == ".md":
            pending += [(path.parent / each).resolve() for each in LINK.findall(path.read_text())]
    return files


def on_page_markdown(markdown, page, **_):
    source, folder = _sources[page.file.src_uri], Path(page.file.src_uri).parent

    def on_the_site(link):
        return os.path.relpath(page_of((source.parent / link[0]).resolve()), folder)

    return LINK.sub(on_the_site, markdown) if source.suffix == ".md" else markdown
