"""The quick evaluation during training, and what follows from it: the best model, and warnings."""

import numpy as np
import torch

from ganshift.datasets.dataset import Images
from ganshift.metrics import diagnosis
from ganshift.metrics.classifiers import dataset_classifier
from ganshift.metrics.judge import make_judge
from ganshift.metrics.scoring import KINDS, Protocol, Scorer
from ganshift.misc.console import log
from ganshift.misc.files import cache_folder
from ganshift.misc.images import to_tensor
from ganshift.misc.shares import in_parts
from ganshift.misc.tensor_file import write_tensor_file
from ganshift.models.acceleration import uncompiled
from ganshift.models.translator import Translator
from ganshift.training.saving import require_finite
from ganshift.training.start import Run
from ganshift.training.state import Best

QUICK = Protocol(styles=3, sources=50, reals=500, seed=0, most_pairs=6)
SETTLING_STEPS = 500  # before this, every model looks broken
MOST_VALUES_CHECKED = 12


class Watcher:
    def __init__(self, run: Run, translator: Translator) -> None:
        self._run, self._translator = run, translator
        settings, state = run.settings, run.state
        state.classifier = state.classifier or run.group.from_leader(lambda: dataset_classifier(settings))
        judge = make_judge(state.classifier, settings, run.hardware.device)
        self._features = judge.extractor.weights
        self._scorer = Scorer(
            run.loader.dataset, judge, QUICK, cache_folder(settings.run.cache_dir), run.group
        )
        self._said: set[str] = set()

    def evaluate(self) -> dict[str, float]:
        """Every worker takes part."""
        run = self._run
        require_finite(run)
        report = self._scorer.score(self._translator, quietly=True)
        scores = {
            f"eval_{kind}/{name}": value
            for kind in KINDS
            for name, value in report[kind]["mean"].items()
            if value is not None
        }
        scores["eval/classifier_accuracy"] = report["classifier_accuracy"]
        warnings = report["warnings"]
        if (share := self._overfit_share()) is not None:
            scores["eval/overfit"] = share
        if run.state.step >= SETTLING_STEPS:
            warnings += [text for kind in KINDS for text in diagnosis.diagnose(report[kind]["mean"])]
            warnings += [diagnosis.OVERFITTING] if (share or 0) > diagnosis.OVERFIT_SHARE else []
        for text in warnings:
            if text not in self._said:
                self._said.add(text)
                log.warning(text)
        if run.state.step:
            self._keep_if_best(scores)
        return scores

    def _keep_if_best(self, scores: dict[str, float]) -> None:
        """By KID, which needs the fewest images; by accuracy where there are too few even for that."""
        run, best = self._run, self._run.state.best
        name, sign = ("kid", 1) if "eval_latent/kid" in scores else ("accuracy", -1)
        cost = sign * sum(scores[f"eval_{kind}/{name}"] for kind in KINDS) / len(KINDS)
        measure = f"{name} in {self._features}"
        if best and best.measure == measure and best.cost <= cost:
            run.state.best = best._replace(evaluations_since=best.evaluations_since + 1)
        else:
            run.state.best = Best(run.state.step, cost, measure)
            run.group.from_leader(lambda: write_tensor_file(run.folder.best, "model", run.state.as_model()))

    @torch.no_grad()
    def _overfit_share(self) -> float | None:
        run, dataset = self._run, self._run.loader.dataset
        hardware, critic = run.hardware, run.state.learner.networks.discriminator
        if len(dataset.held_out) < diagnosis.FEWEST_FOR_OVERFIT:
            return None

        def rate(images: Images, indices: np.ndarray) -> torch.Tensor:
            shown = to_tensor(
                hardware.upload(images.pixels(indices)), run.settings.data.channels, hardware.dtype
            )
            with uncompiled():
                return critic(shown, hardware.upload(torch.from_numpy(images.labels[indices]))).mean(1)

        def logits(images: Images, indices: np.ndarray) -> torch.Tensor:
            return torch.cat([rate(images, part) for part in in_parts(indices[: QUICK.sources], 8)])

        shares = [
            diagnosis.overfit_share(
                *(logits(each, each.having(target)) for each in (dataset.train, dataset.held_out))
            )
            for target in dataset.groups.each_target()[:MOST_VALUES_CHECKED]
        ]
        return sum(shares) / len(shares)
