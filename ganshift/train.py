"""`--mode train`: the loop. The GAN's maths is in `models`, and the bookkeeping in `training`."""

import time
from dataclasses import dataclass, field

from ganshift.config import Settings
from ganshift.misc.console import Progress, log, shown, suggest
from ganshift.misc.distributed import ProcessGroup
from ganshift.misc.files import write_text
from ganshift.misc.hardware import Hardware
from ganshift.training.reporter import Reporter
from ganshift.training.saving import report_divergence, save, write_model
from ganshift.training.start import Run, open_run
from ganshift.training.stopping import Ballot, Verdict


@dataclass
class Train:
    settings: Settings
    hardware: Hardware
    group: ProcessGroup
    started: float = field(default_factory=time.monotonic)

    def run(self) -> int:
        with open_run(self.settings, self.hardware, self.group) as run:
            length = run.settings.train.steps
            steps = range(run.state.step + 1, min(length, run.settings.run.stop_at or length) + 1)
            verdict = self._loop(run, steps) if steps else Verdict()
            self.group.from_leader(lambda: _conclude(run, trained=bool(steps)))
        return verdict.status

    def _loop(self, run: Run, steps: range) -> Verdict:
        settings, state, learner = run.settings, run.state, run.state.learner
        samples = self.group.share(settings.train.batch_size)
        self.group.from_leader(lambda: run.folder.finished.unlink(missing_ok=True))
        with (
            Ballot(settings.run, learner.updater, self.started) as ballot,
            Progress("Step", settings.train.steps, state.step) as progress,
        ):
            reporter = Reporter(run, progress)
            for step, batch in zip(steps, run.loader.batches(steps, samples), strict=True):
                losses = learner.step(batch, step)
                state.advance(losses)
                verdict = ballot.count(losses)
                if verdict.diverged:
                    report_divergence(run)
                if verdict.out_of_memory:
                    learner.updater.agree_on_memory_limit()

                reporter.after_step()
                ending = verdict.stop or step == steps[-1]
                if ending or verdict.save_due or step % settings.run.save_every == 0:
                    save(run)
                    ballot.note_save()
                if ending:
                    break
                reporter.restart_clock()
        return verdict


def _conclude(run: Run, trained: bool) -> None:
    folder, step = run.folder, run.state.step
    if not trained:  # a kill may have come between the checkpoint and the model file
        write_model(run)
    if step < run.settings.train.steps:
        log.info(f"Stopped at step {step} and saved. The same command without a stop limit goes on.")
    else:
        write_text(folder.finished, f"{step}\n")
        log.info(
            f"{'Finished' if trained else 'Already finished'} at step {step}. A larger --steps extends the run."
        )
    log.info(f"Model:    {shown(folder.model)}\nSamples:  {shown(folder.samples)}")
    log.info(
        f"Next, see it on held-out images:\n  {suggest('--mode', 'test', '--pretrained_model', folder.path)}"
    )
