"""The project as a whole: its package, its layers and its docs."""

import ast
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from benchmarks import __main__ as benchmarks_page
from ganshift.config import SECTIONS, Settings
from scripts import settings_page
from tests.support import CHECKOUT, run_process

PAGES = (CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md"))
# A module may import from its own entry and from the lines below it.
LAYERS = (
    ("__main__", "fitting"),
    ("main",),
    ("train", "test", "demo", "evaluate", "export", "dry_run", "api"),
    ("training",),
    ("metrics", "loggers"),
    ("inference", "data_loader"),
    ("storage",),
    ("datasets",),
    ("models",),
    ("media", "runtime"),
    ("settings",),
    ("labels",),
    ("config",),
    ("config_types",),
    ("misc", "__init__", "__version__"),
)


def layer_of(module):
    name = (*module.split("."), "")[1]
    return next((depth, name) for depth, names in enumerate(LAYERS) if name in names)


def imported_by(node):
    names = [each.name for each in node.names] if isinstance(node, ast.Import | ast.ImportFrom) else []
    if isinstance(node, ast.ImportFrom):
        assert not node.level, "imports are absolute"
        names = [f"{node.module}.{name}" for name in names]
    return [name for name in names if name.startswith("ganshift.")]


def test_imports_point_one_way():
    for path in (CHECKOUT / "ganshift").rglob("*.py"):
        own = layer_of(".".join(path.relative_to(CHECKOUT).with_suffix("").parts))
        for node in ast.walk(ast.parse(path.read_text())):
            is_api = path.name == "__init__.py"  # `ganshift.load` imports it when it is called
            for module in () if is_api else imported_by(node):
                theirs = layer_of(module)
                assert theirs == own or theirs[0] > own[0], f"{path} imports {module}"


def test_a_shoes_run_keeps_the_defaults_that_it_began_with(cli):
    words = ["--mode", "train", "--eval_every", 0]
    cli(*words, "--steps", 1700, "--lr", 1e-3, "--stop_at", 1)
    assert "1700 steps, batch 4, lr 0.001" in cli(*words, "--stop_at", 2).out


def test_the_settings_page_is_current():
    assert settings_page.PAGE.read_text() == settings_page.page(), "run python -m scripts.settings_page"


def test_the_script_for_the_lowest_versions_names_tests_that_exist():
    named = re.findall(r"(tests/[\w/]+\.py)(?:::(\w+))?", (CHECKOUT / "scripts/test-lowest").read_text())
    assert named
    assert not [name for file, name in named if f"def {name}" not in (CHECKOUT / file).read_text()]


def test_links_in_the_docs_lead_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text()):
            target = page.parent / (file or page.name)
            assert target.exists(), f"{page.name}: {file}"
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in titles], (
                page.name
            )


def test_the_docs_name_only_settings_that_exist():
    named = {
        key
        for page in PAGES
        for key in re.findall(rf"`((?:{'|'.join(SECTIONS)})\.\w+)[`=]", page.read_text())
    }
    files_and_calls = {key for key in named if key.endswith((".py", ".txt", ".safetensors", ".groups"))}
    assert len(named) > 20
    assert named - files_and_calls <= Settings().flat().keys()


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_it_trains_when_installed_outside_the_checkout(way, tmp_path):
    shutil.copytree(CHECKOUT / "ganshift", "source/ganshift", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, "source")
    pip, offline = [sys.executable, "-m", "pip"], ["--no-deps", "--no-build-isolation", "--no-index"]
    if way == "wheel":
        run_process([*pip, "wheel", *offline, "./source"])
        (package,) = Path().glob("*.whl")
    else:
        git = ["git", "-C", "source", "-c", "user.name=test", "-c", "user.email=test@example.org"]
        for words in (["init"], ["add", "."], ["commit", "-m", "test"]):
            run_process([*git, *words])
        package = f"git+{(tmp_path / 'source').as_uri()}"
    run_process([*pip, "install", *offline, "--target", "site", package])
    shutil.rmtree("source")
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    out = run_process(
        ["site/bin/ganshift", "--mode", "train", "--steps", 2, "--eval_every", 0], env=environment
    ).out
    assert out.splitlines()[-1].split()[0] == "ganshift"
    assert Path("runs/shoes/model.safetensors").exists()
    assert "Zalando" in Path("site/ganshift/datasets/shoes-LICENSE.txt").read_text()


def test_the_benchmarks_page_shows_the_stored_results():
    assert benchmarks_page.PAGE.read_text() == benchmarks_page.updated_page(), (
        "run python -m benchmarks --stored"
    )
