"""Weights & Biases and Comet. Their own variables choose the account, and whether to stay offline."""

import os

from ganshift.loggers.sink import Entry, RunInfo
from ganshift.misc.errors import import_extra
from ganshift.storage.lock import without_paths


class WeightsAndBiases:
    def __init__(self, run: RunInfo) -> None:
        self._library = wandb = import_extra("wandb", "wandb")
        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", run.settings.log.project),
            name=run.folder.name,
            id=run.identity,
            resume="allow",
            dir=run.folder,
            config=without_paths(run.settings.flat()),
            allow_val_change=True,
            # Only what the run reports is sent: no code, no command line, no facts about the machine.
            settings=wandb.Settings(
                console="off",
                host="",
                save_code=False,
                disable_git=True,
                x_disable_meta=True,
                x_disable_stats=True,
                x_disable_machine_info=True,
                x_save_requirements=False,
            ),
        )
        self._first_step = self._run.step

    def write(self, entry: Entry) -> None:
        if entry.step >= self._first_step:  # it keeps the steps that a resume repeats, and refuses them again
            sheet = {"samples": self._library.Image(str(entry.sheet))} if entry.sheet else {}
            self._run.log({**entry.values, **sheet}, step=entry.step, commit=True)

    def close(self) -> None:
        self._run.finish()


class Comet:
    def __init__(self, run: RunInfo) -> None:
        os.environ.setdefault("COMET_DISABLE_AUTO_LOGGING", "1")  # it would patch torch and tensorboardX
        comet = import_extra("comet_ml", "comet")
        config = comet.ExperimentConfig(
            name=run.folder.name,
            offline_directory=os.environ.get("COMET_OFFLINE_DIRECTORY", str(run.folder / "comet")),
            # Only what the run reports is sent: no code, no facts about the machine.
            log_code=False,
            log_env_details=False,
            log_git_metadata=False,
            log_git_patch=False,
            parse_args=False,
            auto_output_logging=False,
            display_summary_level=0,
        )
        project = os.environ.get("COMET_PROJECT_NAME", run.settings.log.project)
        self._experiment = comet.start(
            project_name=project, experiment_key=run.identity, experiment_config=config
        )
        self._experiment.log_parameters(without_paths(run.settings.flat()))

    def write(self, entry: Entry) -> None:
        self._experiment.log_metrics(dict(entry.values), step=entry.step)
        if entry.sheet:
            self._experiment.log_image(str(entry.sheet), name="samples", step=entry.step)

    def close(self) -> None:
        self._experiment.end()
