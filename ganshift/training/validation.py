"""The quick evaluation during training, and what follows from it: the best model, and warnings."""

from statistics import fmean

from ganshift.inference.translator import Translator
from ganshift.metrics import diagnosis
from ganshift.metrics.classifier import FLATTERING, ClassifierScores, dataset_classifier, uses_own_features
from ganshift.metrics.distances import FEWEST_FOR_KID
from ganshift.metrics.features import FeatureCache
from ganshift.metrics.mask_scores import mask_scores
from ganshift.metrics.scorer import KINDS, Protocol, Scorer, pretrained_metrics, why_not_pretrained
from ganshift.metrics.table import Content, Report
from ganshift.misc.console import log
from ganshift.misc.files import cache_folder
from ganshift.training.run import Run, require_finite, write_best
from ganshift.training.state import Best

QUICK = Protocol(sources=50, reals=500, styles=3, most_pairs=6)
QUICK_GAP = Protocol(sources=40, reals=64, most_pairs=3)
QUICK_EDITS = Protocol(sources=20, reals=48, most_pairs=6)
BRIEF = Protocol(sources=20, reals=500, styles=2, most_pairs=3)  # beside DINOv2, which has the last word
GAP_SCORES = ("gap_closed", "structure_lost", "partner_distance", "success", "others_kept")
BY_GAP = "gap closed and structure lost"
SETTLING_STEPS = 500  # before this, every model looks broken


class Validator:
    def __init__(self, run: Run) -> None:
        self._run, self._hardware = run, run.hardware.without_autocast()
        self._said: set[str] = set()
        self._gap_scorer: Scorer | None = None  # only on rank 0
        translates = run.loader.arch.has_editor
        self._has_dino = translates and run.group.from_rank_zero(self._load_dino)
        self._classifier = self._classifier_scores() if translates else None

    def evaluate(self) -> dict[str, float]:
        """Every worker takes part."""
        run = self._run
        require_finite(run)
        ema, sources = run.state.learner.ema, self._within_settings(QUICK).sources
        of_masks = mask_scores(ema, run.loader.dataset, sources, self._hardware, run.group)
        scores = {f"eval/{name}": value for name, value in of_masks.items()}
        translator = Translator(ema, self._hardware)
        if self._classifier:
            scores |= self._score_by_classifier(self._classifier, translator)
        if run.state.step and self._has_dino:
            scores |= run.group.from_rank_zero(lambda: self._score_gap(translator))
        if run.state.step:
            self._keep_if_best(scores, translator)
        return scores

    def _within_settings(self, protocol: Protocol, fewest: int = 1) -> Protocol:
        return protocol.within(self._run.settings.eval, self._run.loader.arch.image_size, fewest)

    def _load_dino(self) -> bool:
        run, dataset = self._run, self._run.loader.dataset
        obstacle = why_not_pretrained(dataset, run.loader.arch, run.settings)
        metrics, _, missing = pretrained_metrics(
            run.settings, run.hardware, dataset.groups, fid=False, gap=not obstacle
        )
        if metrics:
            protocol = self._within_settings(
                QUICK_EDITS if dataset.groups.are_attributes else QUICK_GAP, FEWEST_FOR_KID
            )
            cache = FeatureCache(cache_folder(run.settings.run.cache_dir))
            self._gap_scorer = Scorer(dataset, [*metrics, Content()], protocol, cache, quiet=True)
        elif uses_own_features(run.settings):
            log.info(f"{FLATTERING} {obstacle or missing[0]}")
        return bool(metrics)

    def _score_gap(self, translator: Translator) -> dict[str, float]:
        assert self._gap_scorer
        report = self._gap_scorer.score(translator)
        if self._run.state.step >= SETTLING_STEPS:
            self._warn(diagnosis.diagnose_gap(report["pairs"]))
        scores = {f"eval/{name}": value for name, value in report["mean"].items() if name in GAP_SCORES}
        return scores | {"eval/merit": fmean(map(selection_metric, report["pairs"].values()))}

    def _classifier_scores(self) -> ClassifierScores:
        run, dataset, of_masks = self._run, self._run.loader.dataset, self._run.loader.arch.through_masks
        run.state.classifier = run.state.classifier or run.group.from_rank_zero(
            lambda: dataset_classifier(run.settings, of_masks=of_masks, earlier=dataset.earlier)
        )
        seen = dataset.of_masks() if of_masks else dataset
        protocol = self._within_settings(BRIEF if self._has_dino else QUICK)
        return ClassifierScores(
            run.state.classifier, seen, run.settings, protocol, run.hardware.device, run.group, quiet=True
        )

    def _score_by_classifier(self, classifier: ClassifierScores, translator: Translator) -> dict[str, float]:
        state, report = self._run.state, classifier.report(translator)
        scores = {
            f"eval_{kind}/{name}": value
            for kind in KINDS
            for name, value in report[kind]["mean"].items()
            if value is not None
        }
        scores |= {
            f"eval/{key}": report[key] for key in ("classifier_accuracy", "double_accuracy") if key in report
        }
        overfit = diagnosis.overfit_fraction(state.learner.networks, classifier.scorer.dataset, translator)
        if overfit is not None:
            scores["eval/overfit"] = overfit
        if not self._has_dino:  # BRIEF has too few images for some scores
            self._warn(classifier.scorer.notes)
        if not self._has_dino and state.step >= SETTLING_STEPS:
            self._warn([text for kind in KINDS for text in diagnosis.diagnose_content(report[kind]["mean"])])
        if state.step >= SETTLING_STEPS and (overfit or 0) > diagnosis.OVERFIT_FRACTION:
            self._warn([diagnosis.OVERFITTING])
        return scores

    def _warn(self, warnings: list[str]) -> None:
        for text in warnings:
            if text not in self._said:
                self._said.add(text)
                log.warning(text)

    def _keep_if_best(self, scores: dict[str, float], translator: Translator) -> None:
        run, best, collapsed = self._run, self._run.state.best, []
        if self._classifier and "editor" in run.settings.train.parts:
            cost, measure = self._cost(scores, self._classifier)
            scorer = self._classifier.scorer
            collapsed = run.group.from_rank_zero(
                lambda: diagnosis.find_collapse(translator, scorer.dataset, scorer.protocol)
            )
        else:
            cost, measure = scores.get("eval/painter_l1", 0) - scores.get("eval/segmenter_miou", 0), "masks"
        self._warn(collapsed)
        if best and best.measure == BY_GAP and measure != BY_GAP:
            self._warn([f"Without DINOv2, the best model stays that of step {best.step}."])
        elif best and (collapsed or (best.measure == measure and best.cost <= cost)):
            run.state.best = best._replace(evaluations_since=best.evaluations_since + 1)
        elif not collapsed:
            run.state.best = Best(run.state.step, cost, measure, 0, bool(best and best.measure == measure))
            run.group.from_rank_zero(lambda: write_best(run))

    def _cost(self, scores: dict[str, float], classifier: ClassifierScores) -> tuple[float, str]:
        """Without DINOv2 by the kernel distance, or by accuracy where there are too few images for that."""
        if self._has_dino:
            return -scores["eval/merit"], BY_GAP
        name, sign = ("kid", 1) if "eval_latent/kid" in scores else ("accuracy", -1)
        cost = sign * fmean(scores[f"eval_{kind}/{name}"] for kind in KINDS)
        return cost, f"{name} in {classifier.extractor.weights}"


def selection_metric(scores: Report) -> float:
    """The gap closed, less a fraction that is small while the source shows and whole once it is gone.

    Of pairs, the truth is known, and the source may rightly be gone. Of attributes, the probes have a say.
    """
    if "success" in scores:
        return fmean([scores["success"], scores.get("others_kept", 1), max(0, scores["gap_closed"])])
    if "partner_distance" in scores:
        return 1 - scores["partner_distance"]
    return scores["gap_closed"] - abs(scores["gap_closed"]) * min(1, scores["structure_lost"]) ** 4
