"""metrics.jsonl: one JSON object a line, and one line at most for a step."""

import json
import math
import os
from pathlib import Path

from ganshift.loggers.sink import Record
from ganshift.misc.files import write_text


def read_records(path: Path) -> list[Record]:
    """Passes over a line that a crash cut short."""
    records: list[Record] = []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        try:
            record = json.loads(line)
        except ValueError:
            continue
        if isinstance(record, dict) and isinstance(record.get("step"), int):
            records.append(record)
    return records


def rewind_records(path: Path, first_step: int) -> list[Record]:
    """Drops the records that training is about to write again, and gives the others."""
    kept = [each for each in read_records(path) if each["step"] < first_step]
    write_text(path, "".join(map(_line, kept)))
    return kept


def append_record(path: Path, record: Record) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(_line(record))
        file.flush()
        os.fsync(file.fileno())  # it must reach the disk before a checkpoint that comes after it


def _line(record: Record) -> str:
    return json.dumps({name: value for name, value in record.items() if math.isfinite(value)}) + "\n"
