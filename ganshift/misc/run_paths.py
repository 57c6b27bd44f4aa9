"""The names of what a run leaves in its folder."""

from pathlib import Path

LOCK_NAME = "config-lock.yaml"
NINE_DIGITS = "[0-9]" * 9


class RunPaths:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.lock = path / LOCK_NAME
        self.log = path / "log.txt"
        self.metrics = path / "metrics.jsonl"
        self.held_out = path / "held-out.txt"
        self.identity = path / ".run-id"
        self.model = path / "model.safetensors"
        self.best = path / "best.safetensors"
        self.finished = path / "finished"
        self.checkpoints = path / "checkpoints"
        self.samples = path / "samples"

    def own_entries(self) -> list[Path]:
        """All that ganshift wrote here, the results of other modes included."""
        named = [each for each in vars(self).values() if isinstance(each, Path) and each != self.path]
        dashboards = [self.path / name for name in ("tensorboard", "wandb", "comet")]
        results = [note.parent for note in self.path.glob("*/.ganshift-*.json")]
        return [
            each
            for each in {*named, *dashboards, *results, *self.path.glob("log-rank*.txt")}
            if each.exists()
        ]

    def sheet(self, step: int) -> Path:
        return self.samples / f"step-{step:09}.png"

    def sheets(self) -> dict[int, Path]:
        return {int(path.stem[-9:]): path for path in self.samples.glob(f"step-{NINE_DIGITS}.png")}

    def checkpoint(self, step: int) -> Path:
        return self.checkpoints / f"step-{step:09}.safetensors"

    def saved_checkpoints(self) -> list[Path]:
        """The newest first."""
        return sorted(self.checkpoints.glob(f"step-{NINE_DIGITS}.safetensors"), reverse=True)
