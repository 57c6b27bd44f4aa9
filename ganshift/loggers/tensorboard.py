"""TensorBoard, through tensorboardX."""

import textwrap
import uuid

import numpy as np

from ganshift.loggers.sink import Entry, RunInfo
from ganshift.media.images import read_image
from ganshift.settings.yaml_file import as_yaml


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
