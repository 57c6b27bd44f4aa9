import functools
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
import tifffile
import torch
import yaml
from PIL import Image
from safetensors.torch import load_file

from ganshift.config import Settings
from ganshift.data_loader import get_loader
from ganshift.datasets.portraits import write_portraits
from ganshift.inference.pipeline import Pipeline
from ganshift.inference.sources import Source
from ganshift.labels.groups import Groups
from ganshift.media.pixels import Colour, Picture
from ganshift.media.reading import read_file
from ganshift.models import recipes
from ganshift.models.architecture import Architecture
from ganshift.models.method import Batch
from ganshift.runtime.distributed import ProcessGroup
from ganshift.runtime.hardware import Hardware
from ganshift.settings.merge import gather_settings
from ganshift.settings.parser import parse
from ganshift.settings.resolve import resolve_run
from ganshift.training.learner import Learner

CHECKOUT = Path(__file__).parents[1]
MAIN = [sys.executable, str(CHECKOUT / "main.py")]
TINY = {"model.base_width": 4, "model.max_width": 8, "model.mapping_width": 8, "model.style_dim": 8}
STILL = {"train.lr": 1e-30}  # so that every update of a step sees the same weights
NO_PICTURES = "--sample_every", 0, "--set", "log.plots=false"  # they outlast the training
SHEETS = "--sample_every", "500"  # at the first step and the last
COLOURS = {"blue": (30, 60, 200), "green": (40, 190, 60), "red": (210, 40, 30)}


class Result(NamedTuple):
    status: int
    out: str
    err: str


def draw_photos(root, domains=COLOURS, count=12, size=(24, 20)):
    random = np.random.default_rng(int(root.name.lower() in ("val", "test")))  # no copies of training images
    for name, colour in domains.items():
        (root / name).mkdir(parents=True)
        for number in range(count):
            pixels = (colour + random.normal(0, 25, (4, 4, 3))).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).resize(size).save(root / name / f"{number:02}.png")
    return root


def write_pages(path, pages):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tifffile.TiffWriter(path) as writer:
        for page in pages:
            layout = {"photometric": "minisblack", "planarconfig": "contig" if page.shape[2] > 1 else None}
            writer.write(page if page.shape[2] > 1 else page[..., 0], contiguous=True, software="", **layout)


def read_pages(path):
    return read_file(Path(path)).pages


def draw_scans(root):
    """Pairs of two-page stacks: one band of int16, and two of float32."""
    for number in range(6):
        values = np.random.default_rng(number).random((2, 4, 4, 1)).repeat(8, 1).repeat(8, 2)
        both = {"ct": (3000 * values - 1000).astype("int16"), "map": (values ** [1, 2]).astype("float32")}
        for name, pages in both.items():
            write_pages(root / name / f"{number}.tif", pages)
    return root


def tiny(data, run_dir, *more):
    """The words of a training command that takes a moment."""
    sizes = [f"{key}={value}" for key, value in TINY.items()]
    words = ["--mode", "train", "--dataset", data, "--run_dir", run_dir, "--image_size", 16, "--set", *sizes]
    words += [*NO_PICTURES, "--batch_size", 6, "--steps", 6, "--log_every", 1]
    return [str(word) for word in (*words, *more)]


@functools.cache
def few_portraits():
    """The YAML file of a few drawn portraits that many tests share."""
    folder = Path(os.environ["XDG_CACHE_HOME"], "portraits")
    write_portraits(folder, 40)
    packaged = (CHECKOUT / "ganshift/datasets/portraits.yaml").read_text()
    places = "root: images\n  labels: labels.csv\n  masks: masks\n  held_out: 0.25"
    (folder / "drawn.yaml").write_text(packaged.replace("builtin: portraits", places))
    return folder / "drawn.yaml"


def loader_of(*words):
    asked = gather_settings(parse(["--mode", "train", "--image_size", "16", *map(str, words)]))
    return get_loader(asked, Hardware())


def dataset_of(*words):
    return loader_of(*words).dataset


def portrait_loader(*words):
    return loader_of(*tiny(few_portraits(), "run", *words))


def run_process(command, status=0, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=180, **options)
    assert status is None or done.returncode == status, done.stdout + done.stderr
    return Result(done.returncode, done.stdout, done.stderr)


def checkpoints(run_dir):
    return sorted(Path(run_dir, "checkpoints").glob("step-*"))


def last_state(run_dir):
    return {name: each.clone() for name, each in load_file(checkpoints(run_dir)[-1]).items()}


def largest_difference(first, second):
    assert first.keys() == second.keys()
    differing = (name for name in first if not torch.equal(first[name], second[name]))
    gaps = [float((first[name].double() - second[name].double()).abs().max()) for name in differing]
    return float(np.max(gaps, initial=0))  # Python's max can pass over a NaN


def lock(run="run"):
    return yaml.safe_load(Path(run, "config-lock.yaml").read_text())


def records(run_dir):
    return [json.loads(line) for line in Path(run_dir, "metrics.jsonl").read_text().splitlines()]


def pixels(path):
    with Image.open(path) as image:
        return np.asarray(image).astype(int)


def small_setup(values=None, groups=None, size=(16, 16)):
    """Tiny networks, with a run's real defaults: by default those of `fast`. `groups` are attributes."""
    values = {"train.recipe": "fast", "train.batch_size": 5, "data.image_size": size} | (values or {})
    sizes = {"model.base_width": 4} if values["train.recipe"] == "photo" else TINY
    labels = {"data.labels": "labels.csv"} if groups else {}
    settings = resolved(Settings().replace(sizes | labels | values, "a test"))
    groups = Groups.of(groups or {"domain": "abc"})
    return Architecture(settings.train.recipe, groups, size, 3, settings.model), settings


def small_learner(values=None, precision="fp64", **more):
    return Learner(*small_setup(values, **more), Hardware(precision=precision), ProcessGroup())


def learner_of(loader):
    return Learner(loader.arch, loader.settings, Hardware(), ProcessGroup())


def recorded(learner, batch, step=1):
    return {name: float(loss) for name, loss in learner.step(batch, step).items()}


def random_batch(arch, step, count=5, dtype=torch.float64):
    random = torch.Generator().manual_seed(step)

    def normal(*sizes):
        return torch.randn(count, *sizes, generator=random, dtype=torch.float64).to(dtype)

    def labels():
        return torch.stack([torch.randint(n, (count,), generator=random) for n in arch.groups.sizes], 1)

    image = (arch.channels, *arch.image_size)
    source, references = normal(*image).tanh(), normal(2, *image).tanh()
    return Batch(0, source, labels(), labels(), references, normal(2, 16), normal(2, 12).sigmoid())


@contextmanager
def web_server(answer):
    """On loopback. `answer` takes a path, and gives a status, headers and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            status, headers, body = answer(self.path)
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def rendered(translator, picture, style, mask=None):
    """The result, and the masks before and after."""
    source = Source(Picture(np.asarray(picture), Colour(translator.arch.channels)), mask)
    pipeline = Pipeline(translator)
    ((_, _, translation),) = pipeline.translate([source], [style])
    masks = () if translation.masks is None else translation.masks[0].numpy()
    return SimpleNamespace(picture=pipeline.finish(translation, source, style.target).show(), masks=masks)


def shared_data(name):
    path = CHECKOUT.parent / "shared" / "data" / name
    if not path.exists():
        _missing(f"the reference data {path}")
    return path


def _missing(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is missing")


def need_program(name):
    beside_python = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return shutil.which(name, path=beside_python) or _missing(name)


def need_module(name):
    """Without importing it: some patch other libraries when they load."""
    if not importlib.util.find_spec(name):
        _missing(name)


def resolved(asked, usual_size=128, **machine):
    """With a stand-in for the images."""
    survey = SimpleNamespace(
        training_images=100,
        smallest_target=lambda _: 50,
        channels=3,
        likeness=1,
        alignment=0,
        framing=lambda _: None,
        heads=2,
        formats=(),
    )
    return resolve_run(
        asked.fill({"train.recipe": "fast"}), recipes, lambda _: survey, lambda _: usual_size, **machine
    )[0]
