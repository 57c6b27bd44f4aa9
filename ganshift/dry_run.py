"""`--mode pass`: what `train` would understand and need. It leaves no file behind."""

import gc
import json
import math
import tempfile
import time
from datetime import timedelta
from functools import partial

from ganshift.config import Settings
from ganshift.data_loader import Loader, get_loader
from ganshift.datasets.dataset import Dataset, describe_sizes
from ganshift.datasets.opening import open_dataset, usual_size
from ganshift.datasets.splitting import Split
from ganshift.datasets.unpacking import with_custom_dataset
from ganshift.labels.groups import Groups
from ganshift.misc.console import columns, log, short_path
from ganshift.misc.errors import listing
from ganshift.misc.run_paths import RunPaths
from ganshift.misc.sizes import format_size
from ganshift.models import recipes
from ganshift.models.networks import count_weights, show_networks
from ganshift.runtime.distributed import ProcessGroup
from ganshift.runtime.mode import Mode
from ganshift.settings.resolve import resolve_run
from ganshift.training.announcing import describe_plan
from ganshift.training.first_weights import set_first_weights
from ganshift.training.learner import Learner
from ganshift.training.origin import from_another_model, with_recipe
from ganshift.training.run_split import inherited_split
from ganshift.training.state import TrainState

SURVEY_SIDE = 32  # enough to tell images apart, and quick to keep
TRIAL_SECONDS, MOST_TRIAL_STEPS = 3, 9


class DryRun(Mode):
    def run(self) -> int:
        self.group.from_rank_zero(self._report)
        return 0

    def _report(self) -> None:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
            self._report_with(cache)
            gc.collect()  # Windows cannot delete a file that is still mapped

    def _report_with(self, cache: str) -> None:
        asked = with_custom_dataset(self.settings.replace({"run.cache_dir": cache}))
        if (run := RunPaths(asked.run_dir)).lock.exists():
            log.info(f"This is for a new run. For the one that exists, add --config {short_path(run.lock)}")
        origin = with_recipe(from_another_model(asked), asked, run.backbone)
        open_small = partial(_open_small, known=origin.groups, earlier=inherited_split(origin, run))
        settings, dataset = resolve_run(
            asked,
            recipes,
            open_small,
            usual_size,
            self.hardware.device.type,
            self.group.size,
            origin.inherited,
        )
        settings = origin.suited(settings, dataset.groups, asked)
        self.hardware = self.hardware.suited_to(settings, has_backbone=bool(origin.backbone))
        loader = get_loader(settings, self.hardware, dataset, origin.variant(settings))
        _report_sources(settings)
        for line in describe_plan(loader, self.hardware.describe()):
            log.info(line)
        self._report_data(dataset, settings)
        learner = Learner(loader.arch, settings, self.hardware, ProcessGroup())
        set_first_weights(TrainState(settings, learner, {}), origin, loader, ProcessGroup())
        self._report_needs(loader, learner)

    def _report_data(self, dataset: Dataset, settings: Settings) -> None:
        groups = dataset.groups
        held = [f"{groups.name(each)} {len(dataset.held_out.having(each))}" for each in groups.each_target()]
        log.info(f"Held out: {listing(held, 20) or len(dataset.held_out)}")
        log.info(f"Files:    {describe_sizes(dataset, settings.data.image_size)}")
        log.info(f"Skipped:  {len(dataset.skipped)} file(s): {listing(dataset.skipped) or 'none'}")

    def _report_needs(self, loader: Loader, learner: Learner) -> None:
        """From real steps on this device, with the small images enlarged."""
        settings, hardware = loader.settings, self.hardware
        show_networks(learner.networks, settings.inspect)
        sizes = (f"{name} {count_weights(own):,}" for name, own in learner.networks.named_children())
        log.info(f"Weights:  {', '.join(sizes)}")
        size, host = settings.data.image_size, loader.read(1, self.group.share(settings.train.batch_size))
        batch, seconds = loader.to_device(host, 0), list[float]()
        while len(seconds) < MOST_TRIAL_STEPS and (len(seconds) < 2 or sum(seconds[1:]) < TRIAL_SECONDS):
            began = time.perf_counter()
            float(sum(learner.step(batch, len(seconds) + 1).values()))  # reading waits for the device
            seconds.append(time.perf_counter() - began)
        step = sum(seconds[1:]) / len(seconds[1:])  # the first one warms up
        files = len(loader.dataset.train.cache.rows)
        per_pixel = 4 * loader.arch.channels if loader.arch.formats else max(3, loader.arch.channels)
        per_pixel += 1 if loader.dataset.classes else 0
        cache = files * math.prod(size) * per_pixel
        state = sum(each.nbytes for each in learner.tensors().values())
        log.info(f"Memory:   about {hardware.peak_memory() / 1e6:,.0f} MB at the peak")
        log.info(
            f"Disk:     {cache / 1e6:,.0f} MB of cache at {format_size(size)}, and "
            f"{settings.run.keep_checkpoints} checkpoints of {state / 1e6:,.0f} MB"
        )
        total = timedelta(seconds=round(step * settings.train.steps))
        log.info(f"Time:     about {total} at {step:.3g} s a step, without evaluations")


def _open_small(settings: Settings, known: Groups | None, earlier: Split) -> Dataset:
    """Where a run takes crops, their size decides how many there are."""
    small = settings if settings.data.load_size else settings.replace({"data.image_size": SURVEY_SIDE})
    return open_dataset(small, known=known, earlier=earlier)


def _report_sources(settings: Settings) -> None:
    """Of each value that is not the plain default. The cache is a temporary one here."""
    plain = Settings().flat()
    rows = [
        (key, settings.sources.get(key, ""), json.dumps(value, ensure_ascii=False))
        for key, value in settings.flat().items()
        if value != plain[key] and key != "run.cache_dir"
    ]
    log.info(columns([("setting", "from", "value"), *rows]))
