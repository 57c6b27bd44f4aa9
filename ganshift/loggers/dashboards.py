"""Others' receivers of the records: TensorBoard, Visdom, Weights & Biases, Comet and the user's own."""

import html
import logging
import os
import re
import textwrap
import threading
import uuid
from collections.abc import Sequence
from queue import SimpleQueue
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from ganshift.loggers.records import Entry, RunInfo
from ganshift.media.reading import read_image
from ganshift.misc.console import log
from ganshift.misc.custom_code import TARGET, Part, build
from ganshift.misc.errors import UserError, import_extra
from ganshift.settings.files import as_yaml
from ganshift.storage.lock import without_paths

ANSWER_SECONDS = 5
CLOSING_SECONDS = 15


class TensorBoard:
    """Writes the history anew at each start, because a killed writer loses its last events."""

    def __init__(self, run: RunInfo) -> None:
        from tensorboardX import SummaryWriter  # slow to import

        folder = run.folder / "tensorboard"
        for old in folder.glob("events.out.tfevents.*"):
            old.unlink()
        # purge_step makes a TensorBoard that is already open forget what it has read.
        self._writer = SummaryWriter(
            str(folder), purge_step=0, filename_suffix=f".{uuid.uuid4().hex[:8]}", flush_secs=5
        )
        self._writer.add_text("settings", textwrap.indent(as_yaml(run.settings), "    "), 0)
        for entry in run.history:
            self.write(entry)

    def write(self, entry: Entry) -> None:
        for name, value in entry.values.items():
            self._writer.add_scalar(name, value, entry.step)
        if entry.sheet:
            self._writer.add_image(
                "samples", np.asarray(read_image(entry.sheet)), entry.step, dataformats="HWC"
            )

    def close(self) -> None:
        self._writer.close()


class Visdom:
    def __init__(self, run: RunInfo) -> None:
        self._run, self._library = run, import_extra("visdom", "visdom")
        logging.getLogger("visdom").setLevel(logging.ERROR)
        self._environment = re.sub(r"[^A-Za-z0-9]", "-", f"{run.folder.name}-{run.identity[:6]}")
        self._queue: SimpleQueue[Entry | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()
        log.info(f"Visdom:   {run.settings.log.visdom_url.rstrip('/')}/env/{self._environment}")

    def write(self, entry: Entry) -> None:
        if self._thread.is_alive():
            self._queue.put(entry)

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join(CLOSING_SECONDS)

    def _serve(self) -> None:
        try:
            client = self._connect()
            client.close(win=None)  # a resume draws its curves anew, without the steps that it repeats
            client.text(f"<pre>{html.escape(as_yaml(self._run.settings))}</pre>", win="settings")
            _draw(client, self._run.history)
            while True:
                waiting = [self._queue.get() for _ in range(max(1, self._queue.qsize()))]
                _draw(client, [entry for entry in waiting if entry])
                if None in waiting:
                    return
        except Exception as error:
            log.warning(
                f"Visdom at {self._run.settings.log.visdom_url} does not answer ({error}). Training goes "
                "on without it. Start it with 'python -m visdom.server'; a resume then draws the whole run."
            )

    def _connect(self) -> Any:
        class Client(self._library.Visdom):  # type: ignore[name-defined]
            def _handle_post(self, url: str, data: str | None = None) -> str:
                """The library's own has no time-out, and takes an error page for an answer."""
                answer = self.session.post(url, data=data, timeout=ANSWER_SECONDS)
                answer.raise_for_status()
                return answer.text

        url = self._run.settings.log.visdom_url
        parts = urlsplit(url if "//" in url else f"http://{url}")
        host = parts.netloc.removesuffix(f":{parts.port}")
        return Client(
            f"{parts.scheme}://{host}",
            port=parts.port or (443 if parts.scheme == "https" else 8097),
            base_url=parts.path.rstrip("/") or "/",
            env=self._environment,
            use_incoming_socket=False,
            raise_exceptions=True,
        )


def _draw(client: Any, entries: Sequence[Entry]) -> None:
    for name in sorted({name for entry in entries for name in entry.values}):
        steps, values = np.array(
            [(each.step, each.values[name]) for each in entries if name in each.values]
        ).T
        client.line(values, steps, win=name, update="append", opts={"title": name, "xlabel": "step"})
    if sheets := [entry.sheet for entry in entries if entry.sheet]:
        client.image(np.asarray(read_image(sheets[-1])).transpose(2, 0, 1), win="samples")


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


class CustomLogger:
    def __init__(self, part: Part, run: RunInfo) -> None:
        self._custom = build(part, folder=run.folder, settings=run.settings.flat(), identity=run.identity)
        if not callable(getattr(self._custom, "write", None)):
            raise UserError(f"The logger {part[TARGET]} needs a method write(step, values, sheet).")

    def write(self, entry: Entry) -> None:
        self._custom.write(entry.step, dict(entry.values), entry.sheet)

    def close(self) -> None:
        if hasattr(self._custom, "close"):
            self._custom.close()
