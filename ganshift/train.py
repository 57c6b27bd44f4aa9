"""`--mode train`: the loop. Each method's step is in `models`, and the bookkeeping in `training`."""

import time
from dataclasses import dataclass, field

from ganshift.datasets.unpacking import with_custom_dataset
from ganshift.misc.console import Progress
from ganshift.misc.files import write_text
from ganshift.runtime.mode import Mode
from ganshift.training.announcing import announce_end
from ganshift.training.profiling import Profiler, detecting_anomalies
from ganshift.training.reporter import Reporter
from ganshift.training.run import Run, report_divergence, rescuing, save, write_model
from ganshift.training.start import open_run
from ganshift.training.stopping import StopVote, Verdict


@dataclass
class Train(Mode):
    started: float = field(default_factory=time.monotonic)

    def run(self) -> int:
        with open_run(with_custom_dataset(self.settings), self.hardware, self.group) as run:
            length = run.settings.train.steps
            steps = range(run.state.step + 1, min(length, run.settings.run.stop_at or length) + 1)
            training = bool(steps) and not run.state.finished
            verdict = self._loop(run, steps) if training else Verdict()
            self.group.from_rank_zero(lambda: _conclude(run, trained=training))
        return verdict.status

    def _loop(self, run: Run, steps: range) -> Verdict:
        settings, state, learner = run.settings, run.state, run.state.learner
        batches = run.loader.batches(steps, self.group.share(settings.train.batch_size))
        self.group.from_rank_zero(lambda: run.folder.finished.unlink(missing_ok=True))
        with (
            Progress("Step", settings.train.steps, state.step) as progress,
            Reporter(run, progress) as reporter,
            self.group.watched(settings.hardware.timeout),
            StopVote(settings.run, learner.updater, self.started).open() as vote,
            Profiler(run, steps) as profiler,
            detecting_anomalies(run),
        ):
            for step, batch in zip(steps, profiler.watch(batches), strict=True):
                losses = learner.step(batch, step)
                state.advance(losses)
                with self.group.waiting():
                    verdict = vote.count(losses)
                if verdict.diverged:
                    report_divergence(run)
                if verdict.out_of_memory:
                    learner.updater.agree_on_memory_limit()

                with rescuing(run):
                    reporter.after_step()
                ending = verdict.stop or state.finished or step == steps[-1]
                if ending or verdict.save_due or step % settings.run.save_every == 0:
                    save(run)
                    vote.note_save()
                if ending:
                    break
                reporter.restart_clock()
        return verdict


def _conclude(run: Run, trained: bool) -> None:
    if not trained:  # a kill may have come between the checkpoint and the model file
        write_model(run)
    if run.state.finished:
        write_text(run.folder.finished, f"{run.state.step}\n")
    announce_end(run, trained=trained)
