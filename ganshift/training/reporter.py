"""What training shows of itself: progress, records and sample sheets. It changes no weight."""

import time

from ganshift.misc.console import Progress
from ganshift.misc.images import write_image
from ganshift.models.translator import Translator
from ganshift.showcase import held_out_sheet
from ganshift.training.records import append_record, rewind_records
from ganshift.training.start import Run


class Reporter:
    def __init__(self, run: Run, progress: Progress) -> None:
        self._run, self._progress = run, progress
        self._translator = Translator(run.state.learner.average, run.hardware.without_autocast())
        self._seconds, self._steps = 0.0, 0
        if run.group.leads:
            rewind_records(run.folder.metrics, run.state.step + 1)
        self.restart_clock()

    def restart_clock(self) -> None:
        self._step_began = time.perf_counter()

    def after_step(self) -> None:
        self._seconds, self._steps = self._seconds + time.perf_counter() - self._step_began, self._steps + 1
        self._progress.advance()
        if self._due(self._run.settings.log.every):
            self._record()
        if self._due(self._run.settings.log.sample_every) and self._run.group.leads:
            self._sample()

    def _due(self, period: int) -> bool:
        step = self._run.state.step
        return step % period == 0 or step == self._run.settings.train.steps

    def _record(self) -> None:
        state = self._run.state
        losses = state.take_mean_losses()
        record = {"step": state.step, **losses, "seconds_per_step": self._seconds / self._steps}
        self._seconds, self._steps = 0.0, 0
        self._progress.note(_summary(losses))
        if self._run.group.leads:
            append_record(self._run.folder.metrics, record)

    def _sample(self) -> None:
        run, step = self._run, self._run.state.step
        held_out, seed = run.loader.dataset.held_out, run.settings.train.seed
        sheet = held_out_sheet(self._translator, held_out, seed, latent=2, reference=1, corner=f"step {step}")
        write_image(run.folder.samples / f"step-{step:09}.png", sheet)


def _summary(losses: dict[str, float]) -> str:
    """Short enough for one line: the last update's value of the main losses."""
    latest = {name.partition("/")[2]: value for name, value in losses.items()}
    return (
        f"D {latest['real'] + latest['fake']:.2f} G {latest['adversarial']:.2f} cycle {latest['cycle']:.2f}"
    )
