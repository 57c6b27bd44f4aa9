"""`--mode train`: the loop. The GAN's maths is in `models`, and the bookkeeping in `training`."""

import time
from dataclasses import dataclass, field

from ganshift.config import Settings
from ganshift.misc.console import Progress, log, shown, suggest
from ganshift.misc.distributed import ProcessGroup
from ganshift.misc.files import write_text
from ganshift.misc.hardware import Hardware
from ganshift.training.reporter import Reporter
from ganshift.training.saving import report_divergence, rescuing, save, write_model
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
            training = bool(steps) and not run.state.out_of_patience
            verdict = self._loop(run, steps) if training else Verdict()
            self.group.from_leader(lambda: _conclude(run, trained=training))
        return verdict.status

    def _loop(self, run: Run, steps: range) -> Verdict:
        settings, state, learner = run.settings, run.state, run.state.learner
        samples = self.group.share(settings.train.batch_size)
        self.group.from_leader(lambda: run.folder.finished.unlink(missing_ok=True))
        with (
            Progress("Step", settings.train.steps, state.step) as progress,
            Reporter(run, progress) as reporter,
            Ballot(settings.run, learner.updater, self.started) as ballot,
        ):
            for step, batch in zip(steps, run.loader.batches(steps, samples), strict=True):
                losses = learner.step(batch, step)
                state.advance(losses)
                verdict = ballot.count(losses)
                if verdict.diverged:
                    report_divergence(run)
                if verdict.out_of_memory:
                    learner.updater.agree_on_memory_limit()

                with rescuing(run):
                    reporter.after_step()
                ending = verdict.stop or state.out_of_patience or step == steps[-1]
                if ending or verdict.save_due or step % settings.run.save_every == 0:
                    save(run)
                    ballot.note_save()
                if ending:
                    break
                reporter.restart_clock()
        return verdict


def _conclude(run: Run, trained: bool) -> None:
    folder, state = run.folder, run.state
    if not trained:  # a kill may have come between the checkpoint and the model file
        write_model(run)
    complete = state.step >= run.settings.train.steps
    if complete or state.out_of_patience:
        write_text(folder.finished, f"{state.step}\n")
        why = (
            "A larger --steps extends it."
            if complete
            else "It no longer improves; a larger --patience goes on."
        )
        log.info(f"{'Finished' if trained else 'Already finished'} at step {state.step}. {why}")
    else:
        log.info(f"Stopped at step {state.step} and saved. To go on, repeat the command with no stop limit.")
    log.info(f"Model:    {shown(folder.model)}")
    if state.best:
        log.info(f"Best:     {shown(folder.best)}, from step {state.best.step}")
    log.info(f"Samples:  {shown(folder.samples)}")
    command = suggest("--mode", "test", "--pretrained_model", folder.path)
    log.info(f"Next, see it on held-out images (--mode eval gives scores):\n  {command}")
