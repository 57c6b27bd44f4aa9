"""`data.url`, against a server on loopback."""

import hashlib
import io
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

from ganshift.settings.merge import gather_settings
from ganshift.settings.parser import parse
from tests.support import tiny, web_server

SHORT = "--steps", 1, "--eval_every", 0


def settings_file(address, body):
    Path("pets.yaml").write_text(
        f"data:\n  url: {address}/a.zip\n  checksum: '{hashlib.sha256(body).hexdigest()}'"
    )
    return "pets.yaml"


def zipped(name):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("pets/fine.txt", "x")
        archive.writestr(name, "x")
    return buffer.getvalue()


def tarred_link():
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        link = tarfile.TarInfo("pets/out")
        link.type, link.linkname = tarfile.SYMTYPE, "../../.."
        archive.addfile(link)
    return buffer.getvalue()


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_is_fetched_once(cli, photos, kind):
    body, asked = Path(shutil.make_archive("all", kind, photos.parent, photos.name)).read_bytes(), []
    with web_server(lambda path: asked.append(path) or (200, {}, body)) as address:
        for run in ("first", "second"):
            assert "30 training images" in cli(*tiny(settings_file(address, body), run, *SHORT)).out
    assert asked == ["/a.zip"]
    assert sorted(each.name for each in Path("data/pets").iterdir()) == ["blue", "green", "red"]


GOOD = zipped("pets/a.txt")


@pytest.mark.parametrize(
    ("expected", "answer", "cause"),
    [
        (GOOD, (404, {}, b""), "404"),
        (GOOD, (200, {}, b"<html>"), "SHA256"),
        (GOOD, (200, {"Content-Length": len(GOOD)}, GOOD[:50]), "Connection broken"),
        (b"<html>", None, "neither a zip nor a tar"),
        (GOOD.replace(b"txtx", b"txty"), None, "CRC"),
        *(
            (zipped(name), None, "outside the folder")
            for name in ("../../evil", "/evil", "..\\evil", "C:evil")
        ),
        (tarred_link(), None, "outside the destination"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_download_leaves_nothing(refused, expected, answer, cause):
    with web_server(lambda _: answer or (200, {}, expected)) as address:
        message = refused(*tiny(settings_file(address, expected), "run"))
    assert cause in message
    assert "by hand" in message
    assert [each.name for each in Path().iterdir()] == ["pets.yaml"]


def test_an_archive_larger_than_the_free_space_is_refused(refused, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=1)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with web_server(lambda _: (200, {}, GOOD)) as address:
        assert "free space" in refused(*tiny(settings_file(address, GOOD), "run"))


def test_the_public_names_yield_to_the_users_own():
    def data():
        return gather_settings(parse(["--mode", "train", "--dataset", "horse2zebra"])).data

    assert (data().url.rpartition("/")[2], data().names) == ("horse2zebra.zip", ("horse", "zebra"))
    Path("horse2zebra.yaml").write_text("data: {root: mine}")
    assert (data().url, data().root.name) == (None, "mine")
    Path("horse2zebra").mkdir()
    assert (data().url, data().root) == (None, Path("horse2zebra").resolve())
