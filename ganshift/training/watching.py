"""The quick evaluation during training, and what follows from it: the best model, and warnings."""

from ganshift.metrics import diagnosis
from ganshift.metrics.classifiers import dataset_classifier
from ganshift.metrics.judge import make_judge
from ganshift.metrics.mask_scores import mask_scores
from ganshift.metrics.overfit import overfit_share
from ganshift.metrics.scoring import KINDS, Protocol, Scorer
from ganshift.misc.console import log
from ganshift.misc.files import cache_folder
from ganshift.models.translator import Translator
from ganshift.training.run import Run
from ganshift.training.saving import require_finite, write_best
from ganshift.training.state import Best

QUICK = Protocol(styles=3, sources=50, reals=500, seed=0, most_pairs=6)
SETTLING_STEPS = 500  # before this, every model looks broken


class Watcher:
    def __init__(self, run: Run) -> None:
        self._run, self._hardware = run, run.hardware.without_autocast()
        self._said: set[str] = set()
        self._scorer = self._editors_scorer() if "editor" in run.settings.model.parts else None

    def evaluate(self) -> dict[str, float]:
        """Every worker takes part."""
        run = self._run
        require_finite(run)
        sources = QUICK.within(run.settings.eval).most_sources(run.loader.shape.image_size)
        of_masks = mask_scores(
            run.state.learner.average, run.loader.dataset, sources, self._hardware, run.group
        )
        scores = {f"eval/{name}": value for name, value in of_masks.items()}
        if self._scorer:
            scores |= self._score_editor(self._scorer)
        if run.state.step:
            self._keep_if_best(*self._cost(scores))
        return scores

    def _editors_scorer(self) -> Scorer:
        run, settings, state = self._run, self._run.settings, self._run.state
        of_masks = settings.model.edits_masks
        state.classifier = state.classifier or run.group.from_leader(
            lambda: dataset_classifier(settings, of_masks=of_masks)
        )
        judge = make_judge(state.classifier, settings, run.hardware.device)
        dataset = run.loader.dataset.of_masks() if of_masks else run.loader.dataset
        return Scorer(
            dataset, judge, QUICK.within(settings.eval), cache_folder(settings.run.cache_dir), run.group
        )

    def _score_editor(self, scorer: Scorer) -> dict[str, float]:
        run = self._run
        translator = Translator(run.state.learner.average, self._hardware)
        report = scorer.score(translator, quietly=True)
        scores = {
            f"eval_{kind}/{name}": value
            for kind in KINDS
            for name, value in report[kind]["mean"].items()
            if value is not None
        }
        scores["eval/classifier_accuracy"] = report["classifier_accuracy"]
        warnings = report["warnings"]
        if (share := overfit_share(run.state.learner.networks, scorer.dataset, translator)) is not None:
            scores["eval/overfit"] = share
        if run.state.step >= SETTLING_STEPS:
            warnings += [text for kind in KINDS for text in diagnosis.diagnose(report[kind]["mean"])]
            warnings += [diagnosis.OVERFITTING] if (share or 0) > diagnosis.OVERFIT_SHARE else []
        for text in warnings:
            if text not in self._said:
                self._said.add(text)
                log.warning(text)
        return scores

    def _cost(self, scores: dict[str, float]) -> tuple[float, str]:
        """By KID, which needs the fewest images; by accuracy where there are too few even for that."""
        if not self._scorer or "editor" not in self._run.settings.train.parts:
            return scores.get("eval/painter_l1", 0) - scores.get("eval/segmenter_miou", 0), "masks"
        name, sign = ("kid", 1) if "eval_latent/kid" in scores else ("accuracy", -1)
        cost = sign * sum(scores[f"eval_{kind}/{name}"] for kind in KINDS) / len(KINDS)
        return cost, f"{name} in {self._scorer.judge.extractor.weights}"

    def _keep_if_best(self, cost: float, measure: str) -> None:
        run, best = self._run, self._run.state.best
        if best and best.measure == measure and best.cost <= cost:
            run.state.best = best._replace(evaluations_since=best.evaluations_since + 1)
        else:
            run.state.best = Best(run.state.step, cost, measure)
            run.group.from_leader(lambda: write_best(run))
