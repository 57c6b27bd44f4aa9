"""What Python's docs say of Windows, as far as it can be acted out here."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from ganshift.config import HardwareSettings
from ganshift.misc import console, files
from ganshift.runtime import spawn
from tests.support import tiny


def test_a_file_is_synced_in_binary_mode(monkeypatch):
    flags, real = [], os.open
    monkeypatch.setattr(os, "O_BINARY", os.O_NOCTTY, raising=False)
    monkeypatch.setattr(os, "open", lambda path, given: flags.append(given) or real(path, given))
    files.write_text(Path("a.txt"), "\x1a")
    assert flags[0] & os.O_BINARY


def test_a_suggested_command_is_quoted_for_the_system(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert console.quoted(["--out", "my runs\\a", "runs\\b"]) == '--out "my runs\\a" runs\\b'


@pytest.mark.parametrize(("platform", "sent"), [("win32", []), ("linux", [signal.SIGINT] * 2)])
def test_workers_have_no_standard_input_and_get_ctrl_c_from_the_console(monkeypatch, platform, sent):
    inputs, signals = [], []

    def start(_, env, stdin):
        inputs.append(stdin)
        return SimpleNamespace(send_signal=signals.append)

    monkeypatch.setattr(
        spawn, "sys", SimpleNamespace(platform=platform, argv=["main.py"], executable="python")
    )
    monkeypatch.setattr(subprocess, "Popen", start)
    monkeypatch.setattr(spawn, "_supervise", lambda _: signal.raise_signal(signal.SIGINT))
    spawn.spawn([], 2, HardwareSettings())
    assert (inputs, signals) == ([subprocess.DEVNULL] * 2, sent)


def test_a_dry_run_lets_go_of_its_cache_before_it_deletes_it(cli, photos, monkeypatch):
    mapped, unlink = [], os.unlink

    def watched(path, **options):
        if str(path).endswith(".pixels"):
            mapped.append(
                any(
                    each.path.endswith(str(path)) and "/ganshift/" not in each.path
                    for each in psutil.Process().memory_maps()
                )
            )
        unlink(path, **options)

    monkeypatch.setattr(os, "unlink", watched)
    cli(*tiny(photos, "run"), "--mode", "pass")
    assert mapped
    assert not any(mapped)
