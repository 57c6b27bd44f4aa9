"""The quick evaluation during training, and what follows from it: the best model, and warnings."""

from statistics import fmean

from ganshift.inference.translator import Translator
from ganshift.metrics import diagnosis
from ganshift.metrics.classifiers import dataset_classifier
from ganshift.metrics.evaluators import make_evaluators, wants_classifier_features
from ganshift.metrics.gap import GapScorer, gap_scorer, merit
from ganshift.metrics.mask_scores import mask_scores
from ganshift.metrics.overfit import overfit_share
from ganshift.metrics.scoring import KINDS, Protocol, Scorer
from ganshift.misc.console import log
from ganshift.misc.files import cache_folder
from ganshift.training.run import Run
from ganshift.training.saving import require_finite, write_best
from ganshift.training.state import Best

QUICK = Protocol(styles=3, sources=50, reals=500, seed=0, most_pairs=6)
# Beside the judge, which takes the time and has the last word.
QUICK_GAP = Protocol(styles=1, sources=40, reals=64, seed=0, most_pairs=3)
BRIEF = Protocol(styles=2, sources=20, reals=500, seed=0, most_pairs=3)
BY_JUDGE = "gap closed and structure lost"
SETTLING_STEPS = 500  # before this, every model looks broken


class Validator:
    def __init__(self, run: Run) -> None:
        self._run, self._hardware = run, run.hardware.without_autocast()
        self._said: set[str] = set()
        self._gap_scorer: GapScorer | None = None
        has_editor = "editor" in run.settings.model.parts
        self._judged = has_editor and run.group.from_leader(self._find_judge)
        self._scorer = self._editors_scorer() if has_editor else None

    def evaluate(self) -> dict[str, float]:
        """Every worker takes part."""
        run = self._run
        require_finite(run)
        sources = QUICK.within(run.settings.eval).most_sources(run.loader.arch.image_size)
        of_masks = mask_scores(run.state.learner.ema, run.loader.dataset, sources, self._hardware, run.group)
        scores = {f"eval/{name}": value for name, value in of_masks.items()}
        if self._scorer:
            scores |= self._score_editor(self._scorer)
        if run.state.step and self._judged:
            scores |= run.group.from_leader(self._score_gap)
        if run.state.step:
            self._keep_if_best(*self._cost(scores))
        return scores

    def _find_judge(self) -> bool:
        run = self._run
        protocol = QUICK_GAP.within(run.settings.eval)
        found = gap_scorer(run.loader.dataset, run.settings, protocol, run.hardware)
        if isinstance(found, GapScorer):
            self._gap_scorer = found
        elif wants_classifier_features(run.settings):
            log.info(f"{diagnosis.FLATTERING} {found}")
        return bool(self._gap_scorer)

    def _score_gap(self) -> dict[str, float]:
        assert self._gap_scorer
        judged = self._gap_scorer.score(Translator(self._run.state.learner.ema, self._hardware))
        if self._run.state.step >= SETTLING_STEPS:
            self._warn(diagnosis.diagnose_gap(judged))
        scores = {**judged["mean"], "merit": fmean(map(merit, judged["pairs"].values()))}
        return {f"eval/{name}": value for name, value in scores.items()}

    def _editors_scorer(self) -> Scorer:
        run, settings, state = self._run, self._run.settings, self._run.state
        of_masks = settings.model.edits_masks
        state.classifier = state.classifier or run.group.from_leader(
            lambda: dataset_classifier(settings, of_masks=of_masks, earlier=run.loader.dataset.earlier)
        )
        evaluators = make_evaluators(state.classifier, settings, run.hardware.device)
        dataset = run.loader.dataset.of_masks() if of_masks else run.loader.dataset
        protocol = (BRIEF if self._judged else QUICK).within(settings.eval)
        return Scorer(dataset, evaluators, protocol, cache_folder(settings.run.cache_dir), run.group)

    def _score_editor(self, scorer: Scorer) -> dict[str, float]:
        run = self._run
        translator = Translator(run.state.learner.ema, self._hardware)
        report = scorer.score(translator, quietly=True)
        scores = {
            f"eval_{kind}/{name}": value
            for kind in KINDS
            for name, value in report[kind]["mean"].items()
            if value is not None
        }
        scores |= {
            f"eval/{key}": report[key] for key in ("classifier_accuracy", "double_accuracy") if key in report
        }
        warnings = [] if self._judged else report["warnings"]  # BRIEF has too few images for some scores
        if (share := overfit_share(run.state.learner.networks, scorer.dataset, translator)) is not None:
            scores["eval/overfit"] = share
        if run.state.step >= SETTLING_STEPS:
            for kind in KINDS:
                warnings += diagnosis.diagnose(report[kind]["mean"], judged=self._judged)
            warnings += [diagnosis.OVERFITTING] if (share or 0) > diagnosis.OVERFIT_SHARE else []
        self._warn(warnings)
        return scores

    def _warn(self, warnings: list[str]) -> None:
        for text in warnings:
            if text not in self._said:
                self._said.add(text)
                log.warning(text)

    def _cost(self, scores: dict[str, float]) -> tuple[float, str]:
        """By the judge. Without one by KID, or by accuracy where there are too few images even for that."""
        if not self._scorer or "editor" not in self._run.settings.train.parts:
            return scores.get("eval/painter_l1", 0) - scores.get("eval/segmenter_miou", 0), "masks"
        if self._judged:
            return -scores["eval/merit"], BY_JUDGE
        name, sign = ("kid", 1) if "eval_latent/kid" in scores else ("accuracy", -1)
        cost = sign * sum(scores[f"eval_{kind}/{name}"] for kind in KINDS) / len(KINDS)
        return cost, f"{name} in {self._scorer.evaluators.extractor.weights}"

    def _keep_if_best(self, cost: float, measure: str) -> None:
        run, best = self._run, self._run.state.best
        if best and best.measure == BY_JUDGE and measure != BY_JUDGE:
            self._warn([f"Without the judge, the best model stays that of step {best.step}."])
        elif best and best.measure == measure and best.cost <= cost:
            run.state.best = best._replace(evaluations_since=best.evaluations_since + 1)
        else:
            run.state.best = Best(run.state.step, cost, measure, 0, bool(best and best.measure == measure))
            run.group.from_leader(lambda: write_best(run))
