"""The whole state of a run, and its form in a checkpoint."""

import json
import math
import zlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ganshift.config import Settings
from ganshift.misc.console import log
from ganshift.models.classifier import Classifier, stored_classifier
from ganshift.models.method import Losses
from ganshift.storage.lock import is_locked, recorded
from ganshift.storage.model_file import model_file
from ganshift.storage.tensor_file import Stored, as_bytes, as_tensor
from ganshift.training.learner import Learner

OF_OPTIMISERS = ("adam.", "optimiser.")


class Best(NamedTuple):
    step: int
    cost: float
    measure: str
    """Costs compare only if this is the same."""
    evaluations_since: int = 0
    beat_another: bool = False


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
    def finished(self) -> bool:
        patience, best = self.settings.eval.patience, self.best
        out_of_patience = patience and best and best.evaluations_since >= patience
        return self.step >= self.settings.train.steps or bool(out_of_patience)

    def is_finite(self) -> bool:
        """A buffer of the user's may be infinite on purpose, as an attention mask is."""
        buffers = dict(self.learner.networks.named_buffers())
        checks = [
            ~each.isnan().any() if name.removeprefix("raw.") in buffers else each.isfinite().all()
            for name, each in self.learner.tensors().items()
        ]
        return bool(torch.stack([each.to(checks[0].device) for each in checks]).all())

    def as_model(self) -> Stored:
        return model_file(self.learner.ema, self.classifier, self.settings.data, self.step)

    def as_checkpoint(self) -> Stored:
        """A model file with more in it, so that it serves as one."""
        model, updater = self.as_model(), self.learner.updater
        training = {
            "settings": recorded(self.settings),
            "started_from": self.started_from,
            "steps_per_epoch": self._chosen_epoch(),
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
        files = as_tensor(zlib.compress(json.dumps(self.files).encode()))
        return Stored(
            model.header | {"training": training}, model.tensors | self.learner.tensors() | {"files": files}
        )

    def restore(self, checkpoint: Stored) -> None:
        training, tensors = checkpoint.header["training"], checkpoint.tensors
        weights = {name: each for name, each in tensors.items() if not name.startswith(OF_OPTIMISERS)}
        optimisers = self.optimiser_tensors(checkpoint)
        if not optimisers and len(weights) < len(tensors):
            log.warning("The optimiser has changed, so its state starts anew.")
        self.learner.load(self.learner.tensors() | weights | optimisers)  # it may lack some statistics
        self.take_progress(checkpoint)
        self.started_from = training["started_from"]
        self.classifier = stored_classifier(tensors, self.learner.ema.arch.groups.sizes)
        self.best = Best(*training["best"]) if training["best"] else None

    def take_progress(self, stored: Stored) -> None:
        """The step, and from a checkpoint all that the steps so far have adapted."""
        self.step, updater = stored.header["step"], self.learner.updater
        if training := stored.header.get("training"):
            self._sums = {name: (total, count) for name, (total, count) in training["loss_sums"].items()}
            updater.memory_limit = training["memory_limit"]
            if training["loss_scale"]:
                updater.scaler.load_state_dict(training["loss_scale"])

    def _chosen_epoch(self) -> int | None:
        """None where it just follows from the data and the batch size."""
        epoch, batch = self.settings.run.steps_per_epoch, self.settings.train.batch_size
        return None if epoch == math.ceil(len(self.files) / batch) else epoch

    def optimiser_tensors(self, stored: Stored) -> dict[str, Tensor]:
        """Empty if they are another optimiser's. A custom one's go by groups, which the rates form."""
        if "training" not in stored.header:
            return {}
        earlier, now = saved_settings(stored), recorded(self.settings)
        deciding = ["custom.optimiser", *(["train.layer_rates"] if self.settings.custom.optimiser else [])]
        same = all(earlier[key] == now[key] for key in deciding)
        return {
            name: each for name, each in stored.tensors.items() if same and name.startswith(OF_OPTIMISERS)
        }


def saved_settings(checkpoint: Stored) -> dict[str, Any]:
    """With the plain default of each general setting that is newer than the checkpoint."""
    saved = checkpoint.header["training"]["settings"]
    # Any other could name a program to run, or a server to send to.
    return recorded(Settings()) | {key: value for key, value in saved.items() if is_locked(key)}


def saved_files(checkpoint: Stored) -> dict[str, str]:
    return json.loads(zlib.decompress(as_bytes(checkpoint.tensors["files"])))
