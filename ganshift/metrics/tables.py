"""Scores as tables for the terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.table import Column, Table
from rich.text import Text

from ganshift.misc.console import printable, terminal

# Several tables, so that each fits 80 columns.
HEADINGS = (
    {
        **{"fid": "FID ↓", "frechet": "Fréchet ↓", "kid": "KID ↓", "kid_error": "±"},
        **{"precision": "prec.", "recall": "recall", "density": "dens.", "coverage": "cover."},
    },
    {
        **{"accuracy": "accuracy", "f1": "F1", "average_precision": "AP"},
        **{"diversity": "diversity", "lpips": "LPIPS", "content_ratio": "content ratio"},
    },
    {"psnr": "PSNR ↑", "ssim": "SSIM ↑", "feature_distance": "feature distance ↓"},
)
MOST_ROWS, MOST_KEPT = 30, 3


def spell_score(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}" if abs(value) < 10 else f"{value:.1f}"


def print_tables(title: str, rows: Mapping[str, Mapping[str, Any]], custom: Sequence[str] = ()) -> None:
    """The last row, which is the mean, always shows."""
    shown = list(rows.items())
    shown = shown if len(shown) <= MOST_ROWS else shown[-1:]
    for headings in (*HEADINGS, {name: name for name in custom}):
        if names := [name for name in headings if name in shown[0][1]]:
            table = Table(title, box=box.SIMPLE_HEAD, padding=0, show_edge=False)
            table.columns[0].overflow = "fold"
            for name in names:
                table.add_column(printable(headings[name]), justify="right", no_wrap=True, min_width=7)
            for label, scores in shown:
                table.add_row(Text(printable(label)), *(spell_score(scores[name]) for name in names))
            terminal.print(table, "")


def print_gap(judged: Mapping[str, Any]) -> None:
    paired = "partner_distance" in judged["mean"]
    table = _table("", "gap closed ↑", "structure lost ↓", *(["distance to partner ↓"] if paired else []))
    rows = judged["pairs"] if len(judged["pairs"]) <= MOST_ROWS else {}
    for way, scores in {**rows, "mean": judged["mean"]}.items():
        cells = [f"{scores['gap_closed']:.0%}", f"{scores['structure_lost']:.2f}"]
        table.add_row(
            Text(printable(way)), *cells, *([f"{scores['partner_distance']:.3f}"] if paired else [])
        )
    terminal.print(table, "")


def print_side_by_side(reports: Mapping[str, Mapping[str, Any]]) -> None:
    """A row for each model, with its mean scores for random styles."""
    table = _table("model", "step", "gap closed ↑", "structure lost ↓", "KID ↓", "accuracy")
    for name, report in reports.items():
        judged, own = (report.get(part, {}).get("mean", {}) for part in ("judge", "latent"))
        gap = [f"{judged['gap_closed']:.0%}", f"{judged['structure_lost']:.2f}"] if judged else ["-", "-"]
        rest = (spell_score(own.get(score)) for score in ("kid", "accuracy"))
        table.add_row(Text(printable(name)), str(report["step"]), *gap, *rest)
    terminal.print(table, "")


def _table(title: str, *headings: str) -> Table:
    columns = (Column(printable(each), justify="right", no_wrap=True) for each in headings)
    return Table(Column(title, overflow="fold"), *columns, box=box.SIMPLE_HEAD, show_edge=False)


def print_groups(title: str, groups: Mapping[str, Mapping[str, Any]]) -> None:
    """Among many groups, only those that each edit disturbs most."""
    table = Table(title, "succeeds", "others kept", box=box.SIMPLE_HEAD, show_edge=False)
    for name, scores in groups.items():
        kept = sorted(scores["kept"].items(), key=lambda each: each[1])[:MOST_KEPT]
        others = ", ".join(f"{other} {share:.1%}" for other, share in kept)
        table.add_row(Text(printable(name)), f"{scores['success']:.1%}", Text(printable(others)))
    terminal.print(table, "")
