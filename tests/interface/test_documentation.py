"""Everything that the docs show must run."""

import doctest
import importlib
import json
import pkgutil
import re
import runpy
from pathlib import Path

import pytest

import polarfit as pf

ROOT = Path(__file__).parents[2]
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text()]
MODULES = [module.name for module in pkgutil.walk_packages(pf.__path__, "polarfit.")]


def test_docstring_examples():
    results = [doctest.testmod(importlib.import_module(name)) for name in MODULES]
    assert sum(result.attempted for result in results) > 50
    assert sum(result.failed for result in results) == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_in_the_manual(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "page.py"
    script.write_text("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)))
    assert "pf" in runpy.run_path(str(script), run_name="__main__")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:FigureCanvasAgg")
@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda script: script.name)
def test_example(script, capsys):
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg", "ignore:More than 20 figures")
def test_the_notebook_draws_at_every_end_of_its_controls():
    cells, names = json.loads((ROOT / "examples" / "duality_slider.ipynb").read_text())["cells"], {}
    exec("\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"), names)
    for penalty in names["sets"]:
        for lam in (0.1, 4):
            names["draw"](lam, penalty)
            assert names["plt"].gca().get_title().startswith("b = ")


def test_every_public_name_has_an_example():
    documented = {name for name in pf.__all__ if ">>>" in (getattr(pf, name).__doc__ or "")}
    assert documented == set(pf.__all__)


@pytest.mark.parametrize("name", ["methods.md", "sets.md"])
def test_calls_in_the_tables(name):
    text, names = (ROOT / "docs" / name).read_text(), {}
    exec(re.findall(r"```python\n(.*?)```", text, re.DOTALL)[0], names)
    calls = re.findall(r"\| `([^`]*(?:pf|A)\b[^`]*)` \|$", text, re.MULTILINE)
    assert len(calls) >= 20
    for result in (eval(call, names) for call in calls):
        if isinstance(result, pf.ConvexSet):
            assert result.contains(result.project(range(result.dim)))
        else:
            proofs = result.certificates[0] if isinstance(result, pf.Decomposition) else [result.certificate]
            assert all(proof.ok for proof in proofs)
