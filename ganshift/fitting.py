"""`ganshift.fit`: the training command, spelt in Python."""

import json
import os
import signal
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from ganshift.api import LoadedModel
from ganshift.config import SECTIONS
from ganshift.main import run_mode
from ganshift.misc.console import Progress, start_logging
from ganshift.misc.errors import GanshiftError, UserError
from ganshift.misc.run_paths import RunPaths
from ganshift.runtime.hardware import apart_from_caller
from ganshift.runtime.launchers import Placement
from ganshift.runtime.spawn import spawn, workers_to_start
from ganshift.settings.merge import gather_settings
from ganshift.settings.parser import parse

_one_at_a_time = threading.Lock()  # a run sets the log and torch's modes for the whole process


def fit(dataset: str | os.PathLike[str], options: Mapping[str, Any]) -> LoadedModel:
    words = ["--mode", "train", f"--dataset={os.fspath(dataset)}", *_words(options)]
    if options.get("mode", "train") != "train":
        raise UserError("fit only trains. Use the command line for the other modes.")
    with _one_at_a_time, apart_from_caller():
        return _train(words)


def _train(words: list[str]) -> LoadedModel:
    start_logging(to_terminal=True)
    settings = gather_settings(parse(words))
    Progress.bars = settings.log.progress
    workers = workers_to_start(settings.hardware)
    status = spawn(words, workers, settings.hardware) if workers else run_mode("train", settings, Placement())
    if status == 128 + signal.SIGINT:
        raise KeyboardInterrupt
    if status:
        raise GanshiftError(f"Training ended with status {status}. The messages above say why.")
    run = RunPaths(settings.run_dir).or_latest_dated()
    return LoadedModel(run.path, "cpu", None, run.lock if settings.custom.networks else None)


def _words(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if name in SECTIONS and isinstance(value, Mapping):
            yield from (f"--set={name}.{key}={_spelt(each)}" for key, each in value.items())
        elif "." in name:
            yield f"--set={name}={_spelt(value)}"
        elif name == "milestones" and isinstance(value, Mapping | list | tuple):
            yield f"--set=train.{name}={_spelt(value)}"
        elif value is not None:
            yield f"--{name}={_spelt(value)}"


def _spelt(value: Any) -> str:
    is_list = isinstance(value, list | tuple)
    if (
        value is None
        or isinstance(value, Mapping)
        or (is_list and any(isinstance(each, list | tuple) for each in value))
    ):
        return json.dumps(value)
    return ",".join(map(str, value)) if is_list else str(value)
