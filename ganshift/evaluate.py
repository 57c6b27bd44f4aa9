"""`--mode eval`: scores of a model, or of one folder against another."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from ganshift.config import Settings
from ganshift.config_types import PARTS
from ganshift.datasets.custom_dataset import with_custom_dataset
from ganshift.datasets.dataset import Dataset
from ganshift.inference.mask_translator import MaskTranslator
from ganshift.inference.translator import Translator
from ganshift.metrics.classifiers import dataset_classifier
from ganshift.metrics.diagnosis import FLATTERING, diagnose, diagnose_gap
from ganshift.metrics.evaluators import Evaluators, make_evaluators
from ganshift.metrics.features import Extractor
from ganshift.metrics.folder_scores import score_folders
from ganshift.metrics.gap import FULL, gap_scorer
from ganshift.metrics.mask_scores import mask_scores
from ganshift.metrics.pair_scores import pair_scores
from ganshift.metrics.scoring import KINDS, Protocol, Report, Scorer
from ganshift.metrics.tables import print_gap, print_groups, print_side_by_side, print_tables
from ganshift.misc.console import log, short_path
from ganshift.misc.errors import UserError
from ganshift.misc.files import cache_folder, write_text
from ganshift.runtime.mode import Mode
from ganshift.storage.model_file import Model
from ganshift.storage.pretrained import find_model
from ganshift.storage.results import claim_results, results_folder
from ganshift.training.run_split import dataset_of

SCORES_VERSION = 1


class Eval(Mode):
    def run(self) -> int:
        real, fake = self.settings.eval.real, self.settings.eval.fake
        if real and fake:
            for folder in (real, fake):
                if not folder.is_dir():
                    raise UserError(f"There is no folder {folder} to score. Check the path.")
            self._score_folders(real, fake)
        elif real or fake:
            raise UserError("To compare two folders, give both --real and --fake.")
        elif self.settings.eval.rivals:
            self._compare()
        else:
            self._score_model()
        return 0

    def _compare(self) -> None:
        first, out = self.settings.train.pretrained_model or self.settings.run_dir, self.settings.output.dir
        each = {
            short_path(path): self.settings.replace({"train.pretrained_model": path})
            for path in (first, *self.settings.eval.rivals)
        }
        # All are found first, so that a mistyped path costs no scoring.
        folders = self.group.from_leader(
            lambda: [results_folder(own.output, find_model(own), "eval") for own in each.values()]
        )
        reports = {}
        for number, ((name, settings), folder) in enumerate(zip(each.items(), folders, strict=True), 1):
            own = folder / str(number) if out or folders.count(folder) > 1 else folder
            log.info(f"\nScoring {name}")
            reports[name] = replace(self, settings=settings.replace({"output.dir": own}))._score_model()
        log.info("\nBy default, KID and accuracy are by each model's own classifier, and can flatter.")
        print_side_by_side(reports)
        tasks = {(each["data"], *each.get("latent", {}).get("pairs", ())) for each in reports.values()}
        if len(tasks) > 1:
            log.warning("These models were scored on different data or directions, so they do not compare.")

    def _score_model(self) -> Report:
        model = self.group.from_leader(lambda: find_model(self.settings))
        settings, dataset = dataset_of(model, self.settings)
        arch, seed = model.arch, settings.train.seed
        evaluators = self._evaluators(model, settings, dataset) if "editor" in arch.model.parts else None
        folder = self.group.from_leader(lambda: results_folder(settings.output, model, "eval"))
        features = evaluators.extractor.weights if evaluators else None
        self._claim(
            folder, {"model": model.identity, "seed": seed, "features": features, "data": dataset.root.name}
        )

        report: Report = {
            "model": model.identity,
            "step": model.stored.header["step"],
            "data": settings.data.name,
        }
        if evaluators:
            translator = Translator(model.networks, self.hardware)
            judged = self.group.from_leader(lambda: self._score_gap(translator, dataset, settings))
            seen = dataset.of_masks() if arch.through_masks else dataset
            report |= self._score_editor(
                translator, seen, evaluators, settings, judged=isinstance(judged, dict)
            )
            if dataset.paired:
                given = translator, dataset, evaluators.extractor, _protocol(settings)
                report["partners"] = self.group.from_leader(lambda: pair_scores(*given))
                print_tables("against the partners", report["partners"])
            _add_verdict(report, judged, evaluators)
        if evaluators and arch.through_masks and arch.model.parts == PARTS:
            log.info("Above: the edited masks. Below: the same edits from photo to photo.\n")
            classifier = self.group.from_leader(lambda: dataset_classifier(settings, earlier=dataset.earlier))
            of_photos = make_evaluators(classifier, settings, self.hardware.device)
            pipeline = MaskTranslator(model.networks, self.hardware)
            report["photos"] = self._score_editor(pipeline, dataset, of_photos, settings)
        sources = _protocol(settings).most_sources(arch.image_size)
        if masks := mask_scores(model.networks, dataset, sources, self.hardware, self.group):
            report["masks"] = masks
            log.info(", ".join(f"{name} {value:.3f}" for name, value in masks.items()))
        self._finish(folder, _for_reading(report, None))
        return report

    def _score_gap(self, translator: Translator, dataset: Dataset, settings: Settings) -> Report | str:
        """The judge's scores, or a sentence that says why there are none."""
        wanted = settings.eval
        sources, reals = min(FULL.sources, wanted.sources), min(FULL.reals, wanted.reals)
        protocol = replace(FULL, sources=sources, reals=reals, seed=settings.train.seed).within(wanted)
        scorer = gap_scorer(dataset, settings, protocol, self.hardware)
        return scorer if isinstance(scorer, str) else scorer.score(translator)

    def _evaluators(self, model: Model, settings: Settings, dataset: Dataset) -> Evaluators:
        of_masks = model.arch.through_masks
        classifier = model.classifier or self.group.from_leader(
            lambda: dataset_classifier(settings, of_masks=of_masks, earlier=dataset.earlier)
        )
        return make_evaluators(classifier, settings, self.hardware.device)

    def _score_editor(
        self,
        translator: Translator,
        dataset: Dataset,
        evaluators: Evaluators,
        settings: Settings,
        *,
        judged: bool = False,
    ) -> Report:
        scorer = Scorer(
            dataset, evaluators, _protocol(settings), cache_folder(settings.run.cache_dir), self.group
        )
        report = scorer.score(translator)
        report["warnings"] += [
            f"With {kind} styles: {text}"
            for kind in KINDS
            for text in diagnose(report[kind]["mean"], judged=judged)
        ]
        report = _for_reading(report, evaluators.extractor)
        for kind in KINDS:
            print_tables(
                kind, {**report[kind]["pairs"], "mean": report[kind]["mean"]}, list(evaluators.metrics)
            )
            if "groups" in report[kind]:
                print_groups(kind, report[kind]["groups"])
        if "double_accuracy" in report:
            log.info(f"Two edits at once both succeed on {report['double_accuracy']:.1%}.")
        log.info(
            f"The classifier itself gets {report['classifier_accuracy']:.1%} of real held-out images right."
        )
        return report

    def _score_folders(self, real: Path, fake: Path) -> None:
        settings = with_custom_dataset(self.settings)
        named = settings.train.pretrained_model or settings.run.dir
        model = self.group.from_leader(lambda: find_model(settings)) if named else None
        folder = results_folder(settings.output, None, "eval")
        self._claim(folder, {"real": str(real), "fake": str(fake), "features": settings.eval.features})
        report, extractor = score_folders(real, fake, model, settings, self.hardware, self.group)
        report = _for_reading({"real": real.name, "fake": fake.name, **report}, extractor)
        print_tables("folder", {fake.name: report["scores"]})
        self._finish(folder, report)

    def _claim(self, folder: Path, origin: dict[str, Any]) -> None:
        self.group.from_leader(
            lambda: claim_results(folder, "eval", origin, ["scores.json"], self.settings.output.overwrite)
        )

    def _finish(self, folder: Path, report: Report) -> None:
        for warning in report.get("warnings", ()):
            log.warning(warning)
        text = json.dumps(report, indent=2, ensure_ascii=False) + "\n"
        self.group.from_leader(lambda: write_text(folder / "scores.json", text))
        if note := report.get("features", {}).get("note"):
            log.info(note)
        features = f"Features: {report['features']['name']}. " if "features" in report else ""
        log.info(f"{features}Wrote {short_path(folder / 'scores.json')}")


def _add_verdict(report: Report, judged: Report | str, evaluators: Evaluators) -> None:
    """Printed last, since it says the most."""
    if isinstance(judged, dict):
        report["judge"] = judged
        report["warnings"] += diagnose_gap(judged)
        log.info("The classifier can flatter. These scores are by DINOv2, which training never saw:")
        print_gap(judged)
    elif evaluators.classifier_features:
        report["caveat"] = f"{FLATTERING} {judged}"
        log.info(report["caveat"])


def _protocol(settings: Settings) -> Protocol:
    wanted = settings.eval
    return Protocol(wanted.styles, wanted.sources, wanted.reals, settings.train.seed).within(wanted)


def _for_reading(report: Report, extractor: Extractor | None) -> Report:
    """Rounded, and with the name FID only where the standard weights earn it."""

    def tidy(value: Any) -> Any:
        if isinstance(value, dict):
            return {
                "fid" if key == "frechet" and extractor and extractor.standard_fid else key: tidy(v)
                for key, v in value.items()
            }
        return float(f"{value:.6g}") if isinstance(value, float) else value

    features = {"features": extractor.described()} if extractor else {}
    return {"version": SCORES_VERSION, **features, **tidy(report)}
