"""Every Python example in the manual runs. The blocks of one page share their variables."""

import re
import runpy
from pathlib import Path

import pytest

import retrodict as rd

ROOT = Path(__file__).parent.parent
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(p.read_text("utf-8"))], ids=lambda p: p.name
)
def test_examples(page, tmp_path, monkeypatch):
    for extra in re.findall(
        r"^import (jax|libsbml|numpyro|torch)$", page.read_text("utf-8"), re.MULTILINE
    ):
        pytest.importorskip(extra)
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "examples.py"
    script.write_text("\n".join(EXAMPLE.findall(page.read_text("utf-8"))), "utf-8")
    assert "rd" in runpy.run_path(str(script))


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_architecture_names_files_that_exist():
    text, tops = (ROOT / "docs/architecture.md").read_text("utf-8"), (ROOT, ROOT / "src/retrodict")
    paths = re.findall(r"`(\w+/[\w/]+(?:\.py|/))`", text)
    assert len(paths) > 50
    assert [path for path in paths if not any((top / path).exists() for top in tops)] == []


def test_the_reference_has_every_public_name():
    paths = re.findall(r"^::: retrodict\.(.*)", (ROOT / "docs" / "api.md").read_text("utf-8"), re.M)
    assert set(rd.__all__) <= {part for path in paths for part in path.split(".")}
