"""The quick evaluation during training, and what follows from it: the best model, and warnings."""

from ganshift.metrics import diagnosis
from ganshift.metrics.classifiers import dataset_classifier
from ganshift.metrics.judge import make_judge
from ganshift.metrics.overfit import overfit_share
from ganshift.metrics.scoring import KINDS, Protocol, Scorer
from ganshift.misc.console import log
from ganshift.misc.files import cache_folder
from ganshift.misc.tensor_file import write_tensor_file
from ganshift.models.translator import Translator
from ganshift.training.saving import require_finite
from ganshift.training.start import Run
from ganshift.training.state import Best

QUICK = Protocol(styles=3, sources=50, reals=500, seed=0, most_pairs=6)
SETTLING_STEPS = 500  # before this, every model looks broken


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
        if (share := overfit_share(run.state.learner.networks, run.loader.dataset, run.hardware)) is not None:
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
