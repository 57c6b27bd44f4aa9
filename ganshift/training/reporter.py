"""What training shows of itself: progress, records, sheets and scores. It changes no weight."""

import time

from PIL import Image

from ganshift.inference.mask_translator import photo_translator
from ganshift.inference.style_sheets import held_out_sheet
from ganshift.loggers.logger import Logger
from ganshift.misc.console import Progress
from ganshift.runtime.hardware import phase
from ganshift.training.run import Run
from ganshift.training.validation import Validator


class Reporter:
    def __init__(self, run: Run, progress: Progress) -> None:
        self._run, self._progress = run, progress
        self._translator = photo_translator(run.state.learner.ema, run.hardware.without_autocast())
        self._validator = Validator(run) if run.settings.eval.every else None
        self._logger: Logger | None = None
        self._seconds, self._steps = 0.0, 0

    def __enter__(self) -> "Reporter":
        run = self._run
        first_step = run.state.step + 1 if run.state.step else 0

        def start_logger() -> None:
            self._logger = Logger(run.folder, run.settings, first_step, self._progress)

        run.group.from_rank_zero(start_logger)
        if first_step == 0:  # so that a broken set-up fails now, and not hours from now
            self._report({})
        self._progress.restart_clock()
        self.restart_clock()
        return self

    def __exit__(self, *_: object) -> None:
        if self._logger:
            self._logger.close()

    def restart_clock(self) -> None:
        self._step_began = time.perf_counter()

    def after_step(self) -> None:
        self._seconds += time.perf_counter() - self._step_began
        self._steps += 1
        self._progress.advance()
        periods = self._run.settings.log.every, self._run.settings.eval.every
        self._report(self._training_values() if any(map(self._due, periods)) else {})

    @phase("report")
    def _report(self, values: dict[str, float]) -> None:
        settings = self._run.settings
        if self._validator and self._due(settings.eval.every):
            values |= self._validator.evaluate()
        if self._logger:
            sheet = self._sheet() if self._due(settings.log.sample_every) else None
            if values or sheet:
                self._logger.write(self._run.state.step, values, sheet)

    def _due(self, period: int) -> bool:
        step = self._run.state.step
        return period > 0 and (step % period == 0 or step == self._run.settings.train.steps)

    def _training_values(self) -> dict[str, float]:
        run, train = self._run, self._run.settings.train
        fraction = run.state.learner.schedule.fraction(run.state.step)
        epoch = run.settings.run.steps_per_epoch
        values = {
            **run.state.take_mean_losses(),
            **({"epoch": run.state.step / epoch} if epoch else {}),
            "lr": train.lr * fraction,
            "f_lr": train.f_lr * fraction,
            "seconds_per_step": self._seconds / self._steps,
            "images_per_second": train.batch_size * self._steps / self._seconds,
            "data_wait": run.loader.take_seconds_waited() / self._seconds,
            "memory_mb": run.hardware.memory_in_use() / 1e6,
        }
        self._seconds, self._steps = 0.0, 0
        return values

    def _sheet(self) -> Image.Image:
        run = self._run
        held_out, seed = run.loader.dataset.held_out, run.settings.train.seed
        corner, paired = f"step {run.state.step}", run.loader.dataset.paired
        return held_out_sheet(
            self._translator, held_out, seed, latent=2, reference=1, corner=corner, paired=paired
        )
