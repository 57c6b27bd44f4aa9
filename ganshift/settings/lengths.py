"""Lengths and periods, which are written in steps or in epochs."""

import re
from typing import Any

NUMBER = r"(\d+\.?\d*|\.\d+)"
EPOCHS = re.compile(rf"(?<![\w.-]){NUMBER} *(?:epochs?|ep)\b", re.IGNORECASE)
KEYS = (
    *("train.steps", "train.warmup", "train.milestones", "train.schedule_steps", "loss.diversity_steps"),
    *("run.save_every", "run.stop_at", "log.every", "log.sample_every", "eval.every"),
)


def is_in_epochs(key: str, value: Any) -> bool:
    return key in KEYS and bool(EPOCHS.search(str(value)))


def in_steps(value: Any, steps_per_epoch: int) -> Any:
    """With each `2.5 epochs` in it as the nearest number of steps. Only none becomes none."""

    def steps(match: re.Match[str]) -> str:
        epochs = float(match[1])
        return str(max(round(epochs * steps_per_epoch), int(epochs > 0)))

    if isinstance(value, dict):
        return in_steps(list(value.items()), steps_per_epoch)
    if isinstance(value, list | tuple):
        return [in_steps(each, steps_per_epoch) for each in value]
    return EPOCHS.sub(steps, value) if isinstance(value, str) else value
