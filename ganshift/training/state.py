"""The whole state of a run, and its form in a checkpoint."""

import json
import math
import zlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ganshift.config import Settings
from ganshift.misc.tensor_file import Stored
from ganshift.models.classifier import Classifier, stored_classifier
from ganshift.models.learner import Learner
from ganshift.models.model_file import model_header
from ganshift.models.updater import Losses
from ganshift.training.plan import locked


class Best(NamedTuple):
    step: int
    cost: float
    measure: str
    """Costs compare only if this is the same."""
    evaluations_since: int = 0


@dataclass
class TrainState:
    settings: Settings
    learner: Learner
    files: dict[str, str]
    """A digest of each training file."""
    started_from: str | None = None
    """The identity of the model that gave the first weights."""
    step: int = 0
    classifier: Classifier | None = None
    best: Best | None = None
    _sums: dict[str, tuple[Tensor | float, int]] = field(default_factory=dict)

    def advance(self, losses: Losses) -> None:
        self.step += 1
        for name, loss in losses.items():
            total, count = self._sums.get(name, (0.0, 0))
            self._sums[name] = total + loss, count + 1

    def take_mean_losses(self) -> dict[str, float]:
        """Since the last call."""
        sums, self._sums = self._sums, {}
        return {name: float(total) / count for name, (total, count) in sorted(sums.items())}

    @property
    def out_of_patience(self) -> bool:
        patience = self.settings.eval.patience
        return bool(patience and self.best and self.best.evaluations_since >= patience)

    def is_finite(self) -> bool:
        return bool(torch.stack([each.isfinite().all() for each in self.learner.tensors().values()]).all())

    def as_model(self) -> Stored:
        average = self.learner.average
        tensors = average.state_dict() | (self.classifier.tensors() if self.classifier else {})
        return Stored(model_header(average.shape, self.settings.data, self.step), tensors)

    def as_checkpoint(self) -> Stored:
        """A model file with more in it, so that it serves as one."""
        model, updater = self.as_model(), self.learner.updater
        training = {
            "settings": locked(self.settings),
            "started_from": self.started_from,
            "best": self.best,
            "loss_scale": updater.scaler.state_dict(),
            "memory_limit": updater.memory_limit,
            "loss_sums": {
                name: (float(total), count)
                for name, (total, count) in self._sums.items()
                if math.isfinite(total)
            },
        }
        # As a tensor, because a header has a size limit and a data set has none.
        files = torch.frombuffer(bytearray(zlib.compress(json.dumps(self.files).encode())), dtype=torch.uint8)
        return Stored(
            model.header | {"training": training}, model.tensors | self.learner.tensors() | {"files": files}
        )

    def restore(self, checkpoint: Stored) -> None:
        training, updater = checkpoint.header["training"], self.learner.updater
        self.learner.load(checkpoint.tensors)
        self.step, self.started_from = checkpoint.header["step"], training["started_from"]
        self._sums = {name: (total, count) for name, (total, count) in training["loss_sums"].items()}
        self.classifier = stored_classifier(checkpoint.tensors, self.learner.average.shape.groups.sizes)
        self.best = Best(*training["best"]) if training["best"] else None
        updater.memory_limit = training["memory_limit"]
        if training["loss_scale"]:
            updater.scaler.load_state_dict(training["loss_scale"])


def saved_settings(checkpoint: Stored) -> dict[str, Any]:
    """A setting that is newer than the checkpoint has the default under which runs behave as before."""
    return locked(Settings()) | checkpoint.header["training"]["settings"]


def saved_files(checkpoint: Stored) -> dict[str, str]:
    return json.loads(zlib.decompress(checkpoint.tensors["files"].numpy().tobytes()))
