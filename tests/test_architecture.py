"""The layers, counting imports inside functions and under TYPE_CHECKING."""

import re
from pathlib import Path

import grimp
import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

import polarfit as pf

ROOT = Path(__file__).parents[1]
LAYERS = ["penalties", "problems", "inference"]


@pytest.fixture(scope="module")
def imports():
    graph = grimp.build_graph("polarfit", cache_dir=None)
    return {
        module.removeprefix("polarfit."): {
            other.removeprefix("polarfit.") for other in graph.find_modules_directly_imported_by(module)
        }
        for module in graph.modules
    }


def edges(imports, source, target):
    pairs = [(module, other) for module, others in imports.items() for other in others]
    return [(module, other) for module, other in pairs if re.match(source, module) and re.match(target, other)]


def test_imports_run_downward(imports):
    def height(module):
        return LAYERS.index(top) if (top := module.split(".")[0]) in LAYERS else len(LAYERS)

    assert len(found := edges(imports, "", "")) > 500
    assert not [(module, other) for module, other in found if height(module) < height(other)]


def test_only_the_operators_of_sets_form_a_cycle(imports):
    names = np.array(sorted(imports))
    _, component = connected_components(
        np.array([[b in imports[a] for b in names] for a in names]), connection="strong"
    )
    in_cycles = names[np.bincount(component)[component] > 1]
    assert all(name.startswith("penalties.sets.") for name in in_cycles), in_cycles


def test_engines_see_only_programs(imports):
    assert not edges(imports, "problems.engines", r"problems\.(problem|specification|fit|fitting|path)$")
    assert not edges(imports, "inference", "problems.engines")


def test_a_loss_is_known_by_its_facts():
    comparison = re.compile(r"loss(\.name)? (==|!=|in|not in) [\"(\[{]")
    sources = [file for layer in [*LAYERS, "interface"] for file in (ROOT / layer).rglob("*.py")]
    assert not [file for file in sources if "losses" not in file.parts and comparison.search(file.read_text())]


def test_the_public_members_of_a_problem_are_documented():
    problem = pf.Problem([[1.0]], [1.0], pf.lasso(1))
    manual = "".join(file.read_text() for file in (ROOT / "docs").glob("*.md")) + pf.Problem.__doc__
    assert not [name for name in dir(problem) if name[0] != "_" and not re.search(rf"[`.]{name}\b", manual)]
