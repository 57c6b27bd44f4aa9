"""Training from Python, and from the notebook."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nbformat
import pytest
import torch
import yaml
from nbclient import NotebookClient

import ganshift
from tests.support import CHECKOUT, TINY, largest_difference, last_state, pixels, tiny


def test_fit_is_the_command(cli, photos):
    cli(*tiny(photos, "command", "--eval_every", 0, "--deterministic", 0, "--set", "loss.cycle=3"))
    options = {"image_size": (16, 16), "batch_size": 6, "steps": 6, "eval_every": 0, "deterministic": False}
    model = ganshift.fit(photos, **options, **TINY, loss={"cycle": 3})
    assert largest_difference(last_state("command"), last_state("runs/photos")) == 0
    assert model.translate(photos / "red/00.png", "blue").size == (24, 20)


@pytest.mark.parametrize(
    ("options", "cause"), [({"stepz": 1}, "--steps"), ({"loss": {"cycle": -1}}, "loss.cycle")]
)
def test_fit_raises_its_errors(photos, options, cause):
    with pytest.raises(ganshift.UserError, match=cause):
        ganshift.fit(photos, **options)


@pytest.mark.parametrize(
    "given",
    [
        {"milestones": {0: 1, 900: 0.1}},
        {"milestones": [(0, 1), (900, 0.1)]},
        {"train": {"milestones": [[0, 1], [900, 0.1]]}},
    ],
)
def test_fit_takes_nested_values(photos, given):
    ganshift.fit(photos, image_size=16, steps=1, eval_every=0, **TINY, **given)
    assert yaml.safe_load(Path("runs/photos/config-lock.yaml").read_text())["train"]["milestones"] == [
        [0, 1],
        [900, 0.1],
    ]


def test_fit_trains_alike_wherever_it_is_called(photos):
    def fit(name):
        ganshift.fit(photos, run_dir=name, image_size=16, steps=2, eval_every=0, **TINY)
        return last_state(name)

    with ThreadPoolExecutor() as threads:
        expected, beside = threads.map(fit, ["thread", "beside"])
    assert largest_difference(beside, expected) == 0
    for name, mode in {"no_grad": torch.no_grad, "inference": torch.inference_mode}.items():
        with mode():
            assert largest_difference(fit(name), expected) == 0
            assert not torch.is_grad_enabled()


def test_a_thread_can_start_several_workers(photos):
    options = {"nproc": 2, "image_size": 16, "steps": 1, "eval_every": 0, "log.plots": False}
    with ThreadPoolExecutor() as threads:
        model = threads.submit(ganshift.fit, photos, **options, **TINY).result()
    assert model.groups == {"domain": ["blue", "green", "red"]}
    assert "worker 0 of 2" in Path("runs/photos/log.txt").read_text()


def test_fit_leaves_its_callers_torch_as_it_was(photos, monkeypatch, request):
    def state():
        return (
            torch.are_deterministic_algorithms_enabled(),
            torch.backends.cudnn.benchmark,
            torch.backends.cuda.matmul.fp32_precision,
            torch.get_rng_state().tolist(),
            os.environ.get("CUBLAS_WORKSPACE_CONFIG"),
        )

    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    torch.use_deterministic_algorithms(False)
    before = state()
    ganshift.fit(photos, deterministic=True, image_size=16, steps=1, eval_every=0, **TINY)
    assert state() == before


def test_the_notebook_runs():
    notebook = nbformat.read(CHECKOUT / "examples/two_folders.ipynb", 4)
    (length,) = (cell for cell in notebook.cells if cell.source.startswith("STEPS ="))
    length.source = "STEPS = 3"
    NotebookClient(notebook, resources={"metadata": {"path": Path.cwd()}}).execute()
    shown = [each for cell in notebook.cells for each in cell.get("outputs", ()) if "data" in each]
    assert sum("image/png" in each.data for each in shown) == 2
    assert pixels("sepia-cat.png").shape == (300, 451, 3)
