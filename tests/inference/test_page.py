"""The page, in a real browser."""

import os
import re
import signal
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
import tifffile
from PIL import Image

import ganshift
from ganshift.inference.web.service import Service
from ganshift.main import main
from ganshift.runtime.spawn import free_port
from tests.inference.test_server import served
from tests.inference.test_ways_in import noise
from tests.support import CHECKOUT, COLOURS, MAIN, draw_photos, need_module, need_program, pixels, tiny
from tests.workers import background, listening, wait_until

PATIENCE = 60_000
MARKUP = "<img src=x onerror=alert(1)>"
PHONE = {"viewport": {"width": 375, "height": 667}, "has_touch": True, "is_mobile": True}
DROP = """([name, bytes]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    const event = new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true});
    return !document.getElementById("stage").dispatchEvent(event);
}"""
COPY = """(bytes) => navigator.clipboard.write(
    [new ClipboardItem({"image/png": new Blob([new Uint8Array(bytes)], {type: "image/png"})})]
)"""


@pytest.fixture(scope="module")
def browser():
    need_module("flask")
    need_module("playwright")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as driver:
        yield driver.chromium.launch(
            executable_path=need_program("chromium"), args=["--disable-background-networking"]
        )


class Visitor:
    """Opens the page, lets nothing leave the machine, and allows no error in its script."""

    def __init__(self, browser, port, **device):
        from playwright.sync_api import expect

        address, self.expect, self.faults = f"http://127.0.0.1:{port}", expect, []
        self.page = browser.new_page(**device)
        self.page.set_default_timeout(PATIENCE)
        self.page.route(lambda url: not url.startswith((address, "blob:")), self._refuse)
        self.page.on("pageerror", lambda error: self.faults.append(error))
        self.page.goto(address)
        self.reads("Add a picture first.")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.page.close()
        assert not self.faults

    def _refuse(self, route):
        self.faults.append(route.request.url)
        route.abort()

    def upload(self, path, slot="image"):
        self.page.locator(f"#file-{slot}").set_input_files(path)

    def field(self, label):
        return self.page.get_by_label(label, exact=True)

    def choose(self, label, value):
        self.field(label).select_option(label=value)

    def click(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def reads(self, text, role="status"):
        self.expect(self.page.get_by_role(role)).to_contain_text(text)

    def shows(self, width):
        self.expect(self.page.get_by_alt_text("After")).to_be_visible()
        for name in ("Before", "After"):
            self.expect(self.page.get_by_alt_text(name)).to_have_js_property("naturalWidth", width)

    def download(self, read=pixels):
        with self.page.expect_download() as download:
            self.click("Download")
        return download.value.suggested_filename, read(download.value.path())

    def wait_until(self, condition):
        wait_until(lambda: self.page.wait_for_timeout(10) or condition())


@pytest.fixture(scope="module")
def port(trained):
    with served(trained) as port:
        yield port


@pytest.fixture
def visitor(browser, port):
    with Visitor(browser, port, permissions=["clipboard-read", "clipboard-write"]) as visitor:
        visitor.choose("domain", "red")
        yield visitor


@contextmanager
def held_up(monkeypatch, method):
    """The server's answers wait for the end of the block. Gives whether one has been asked for."""
    working, may_finish, answer = threading.Event(), threading.Event(), getattr(Service, method)

    def slowly(*arguments):
        working.set()
        may_finish.wait(60)
        return answer(*arguments)

    monkeypatch.setattr(Service, method, slowly)
    try:
        yield working.is_set
    finally:
        may_finish.set()


def test_styles_can_be_picked_and_found_again_with_or_without_a_reference(visitor, trained):
    model, photo, reference = ganshift.load(trained), noise("cat.png"), noise("reference.png", seed=1)
    visitor.upload(photo)
    visitor.reads("red, in the typical style,")
    name, found = visitor.download()
    assert name == "cat-red.png"
    assert np.array_equal(found, model.translate(photo, "red"))
    for button, number in (("More styles", 7), ("Earlier styles", 1), ("Style 4", 4)):
        visitor.click(button)
        visitor.reads(f"style {number},")
    visitor.field("Random style").fill("3")
    visitor.expect(visitor.page.get_by_role("button", pressed=True)).to_have_text("Style 3")
    name, found = visitor.download()
    assert name == "cat-red-style3.png"
    assert np.array_equal(found, model.translate(photo, style=model.styles("red", 3)[2]))

    visitor.upload(reference, "reference")
    visitor.reads("red, in the reference's style")
    assert np.array_equal(visitor.download()[1], model.translate(photo, "red", reference))
    visitor.click("Style 2")
    visitor.reads("red, in style 2,")
    visitor.click("The reference's style")
    visitor.choose("domain", "(the reference's)")
    seen = list(COLOURS)[model.styles(reference=reference)[0].target[0]]
    visitor.reads(f"{seen}, in the reference's style")
    visitor.click("Remove the reference")
    visitor.reads(f"{seen}, in style 2,")
    visitor.expect(visitor.page.locator("#styles img:visible")).to_have_count(6)


def test_the_target_leaves_the_pictures_own_domain_until_one_is_chosen(browser, port, photos):
    with Visitor(browser, port) as visitor:
        for own, target in (("green", "blue"), ("blue", "green")):
            visitor.upload(photos / own / "00.png")
            visitor.reads(f"{target}, in the typical style")


def test_a_bad_file_is_explained_and_leaves_the_picture(visitor):
    Path("empty.png").touch(), Image.new("1", (20_000, 10_000)).save("huge.png")
    with open("heavy.png", "wb") as file:
        file.truncate(51 * 2**20)
    visitor.upload(noise("scan.tif", (30, 40)))
    visitor.shows(40)
    assert visitor.page.evaluate(DROP, [f"{MARKUP}.pdf", list(b"%PDF-1.4")])  # or the browser would open it
    visitor.reads(f"{MARKUP}.pdf: Cannot use the image: it is not an image", "alert")
    for name, cause in (
        ("empty.png", "Send an image"),
        ("huge.png", "more than 120"),
        ("heavy.png", "50 MB"),
    ):
        visitor.upload(name)
        visitor.reads(re.compile(f"{name}: .*{cause}"), "alert")
    with visitor.page.expect_file_chooser() as chooser:
        visitor.click("Choose a picture")
    chooser.value.set_files([])
    assert visitor.download()[0] == "scan-red.png"
    for width in (21, 22):
        visitor.page.evaluate(COPY, list(Path(noise("a.png", (9, width))).read_bytes()))
        visitor.page.keyboard.press("Control+V")
        visitor.shows(width)
    visitor.expect(visitor.page.get_by_role("alert")).to_have_count(0)


def test_a_slow_upload_does_not_come_back_over_what_followed_it(visitor):
    held, page = [], visitor.page

    def overtaken(action):
        page.route("**/inspect", lambda route: held.append(route), times=1)
        visitor.upload(noise("phone.heic", (30, 40)))
        visitor.wait_until(lambda: held)
        action()
        with page.expect_request_finished(lambda request: request.url.endswith("inspect")):
            held.pop().continue_()
        page.wait_for_timeout(200)  # it would be shown by now

    overtaken(lambda: (visitor.upload(noise("later.png", (30, 50))), visitor.shows(50)))
    assert visitor.download()[0] == "later-red.png"
    overtaken(lambda: visitor.click("Remove the picture"))
    assert not page.get_by_alt_text("Before").is_visible()
    visitor.expect(page.locator("#download")).to_be_disabled()
    visitor.upload("phone.heic")
    visitor.shows(40)


def test_the_result_and_the_download_follow_changes_made_while_it_works(visitor, trained, monkeypatch):
    visitor.upload(noise("a.png"))
    visitor.reads("red, in the typical style")
    with visitor.page.expect_download() as download, held_up(monkeypatch, "preview") as is_working:
        visitor.choose("domain", "blue")
        visitor.wait_until(is_working)
        visitor.choose("domain", "green")
        visitor.field("Strength").press("PageDown")
        visitor.click("Download")
    visitor.reads("green, in the typical style, at strength 0.9")
    expected = ganshift.load(trained).translate("a.png", "green", strength=0.9)
    assert np.array_equal(pixels(download.value.path()), expected)


def test_the_page_outlasts_a_dropped_connection(browser, trained):
    with served(trained) as port:
        visitor = Visitor(browser, port)
        visitor.choose("domain", "red")
        visitor.upload(noise("a.png"))
        visitor.reads("red, in the typical style")
    with visitor:
        visitor.click("Download")
        visitor.reads("The server does not answer.", "alert")
        visitor.choose("domain", "blue")
        visitor.reads("The server does not answer.")
        with served(trained, port):
            visitor.reads("blue, in the typical style")
            assert np.array_equal(visitor.download()[1], ganshift.load(trained).translate("a.png", "blue"))


def test_a_brush_draws_the_region(visitor, trained):
    photo, mouse = pixels(noise("a.png", (100, 2000))), visitor.page.mouse  # larger than its preview
    whole = np.asarray(ganshift.load(trained).translate("a.png", "red"))
    visitor.upload("a.png")
    visitor.shows(1600)
    visitor.click("Brush")
    box = visitor.page.locator("#paint").bounding_box()
    visitor.page.locator("#paint").click(button="right")  # paints nothing
    mouse.move(box["x"] + 0.1 * box["width"], middle := box["y"] + box["height"] / 2)
    mouse.down(), mouse.move(box["x"] + 0.3 * box["width"], middle, steps=3), mouse.up()
    for part, inside, outside in (("is translated", whole, photo), ("is kept", photo, whole)):
        visitor.choose("Painted part", part)
        visitor.reads(f"the painted part {part}")
        found = visitor.download()[1]
        assert np.array_equal(found[30:70, 200:600], inside[30:70, 200:600])
        assert np.array_equal(found[:, 700:], outside[:, 700:])
    visitor.click("Clear the region")
    assert np.array_equal(visitor.download()[1], whole)


def test_the_keyboard_and_the_wheel_work(visitor):
    page = visitor.page
    page.set_viewport_size({"width": 700, "height": 500})
    visitor.upload(noise("a.png"))
    visitor.shows(16)
    line = page.locator("#line")
    start = line.bounding_box()["x"]
    visitor.field("Compare before and after").press("ArrowRight")
    assert line.bounding_box()["x"] > start
    visitor.expect(line).to_have_css("outline-style", "solid")
    page.keyboard.press("Tab")
    visitor.expect(visitor.field("domain")).to_be_focused()
    page.keyboard.press("Tab")
    assert not page.locator("select:open").count()
    visitor.expect(visitor.field("Strength")).to_be_focused()
    visitor.expect(visitor.field("Strength")).to_have_css("outline-style", "solid")

    number = visitor.field("Random style")
    number.click()
    place = number.bounding_box()
    for key, text in (("Backspace", "typical style"), ("2", "style 2,"), ("5", "style 25,")):
        number.press("End"), number.press(key)
        visitor.reads(text)
        assert number.bounding_box() == place

    page.evaluate("scrollTo(0, 0)")
    page.locator("#frame").hover()
    page.mouse.wheel(0, 100)
    visitor.wait_until(lambda: page.evaluate("scrollY"))


def test_on_a_phone_the_result_is_in_view_and_controls_are_large_and_named(browser, port):
    with Visitor(browser, port, **PHONE) as visitor:
        page = visitor.page
        visitor.upload(noise("a.png", (60, 30)))
        visitor.shows(30)
        visitor.expect(page.get_by_alt_text("After")).to_be_in_viewport(ratio=0.99)
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        boxes = [each.bounding_box() for each in page.locator(":is(button, select, input):visible").all()]
        assert min(min(each["width"], each["height"]) for each in boxes) >= 44
        roles = r"- '?(?:button|slider|spinbutton|combobox)\b(.*)"
        controls = re.findall(roles, page.locator("body").aria_snapshot())
        assert len(controls) == len(boxes)
        assert [each for each in controls if not each.startswith(' "')] == []

        box, touch = page.locator("#frame").bounding_box(), page.context.new_cdp_session(page)
        for step, kind in enumerate(["touchStart", *["touchMove"] * 5]):
            finger = {"x": box["x"] + box["width"] / 2, "y": box["y"] + 200 - 30 * step}
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [finger]})
        touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        visitor.wait_until(lambda: page.evaluate("scrollY"))


def test_with_a_mask_model_a_group_stays_as_it_is_beside_a_reference(browser):
    path, photo, reference = CHECKOUT / "tests/stored/version-2", noise("a.png"), noise("cap.png", seed=1)
    model = ganshift.load(path)
    with served(path) as port, Visitor(browser, port) as visitor:
        visitor.choose(next(iter(model.groups)), "(as it is)")
        visitor.upload(photo)
        visitor.upload(reference, "reference")
        visitor.reads("Everything is set to stay as it is.")
        visitor.choose("hat", "yes")
        visitor.reads("hat=yes, in the reference's style")
        assert np.array_equal(visitor.download()[1], model.translate(photo, "hat=yes", reference))


def test_a_one_way_model_of_scans_offers_its_target_and_gives_its_own_values(browser):
    run = CHECKOUT / "tests/stored/version-11"
    with served(run) as port, Visitor(browser, port) as visitor:
        visitor.expect(visitor.field("domain").get_by_role("option")).to_have_text(["map"])
        visitor.upload(run / "input.tif")
        visitor.field("Random style").fill("2")
        visitor.reads("map, in style 2")
        name, found = visitor.download(tifffile.imread)
        assert name == "input-map-style2.tif"
        model, first_page = ganshift.load(run), tifffile.imread(run / "input.tif", key=0)
        assert np.array_equal(found, model.translate(first_page, style=model.styles("map", 2)[1]))


def test_the_command_offers_held_out_sources_to_this_machine_alone(browser):
    data = draw_photos(Path("d"), {MARKUP: COLOURS["red"], "blue": COLOURS["blue"]})
    assert main(tiny(data, "run", "--steps", 1, "--eval_every", 0)) == 0
    port = free_port()
    held_out = [data / each for each in Path("run/held-out.txt").read_text().splitlines() if MARKUP in each]
    with background([*MAIN, "--mode", "demo", "--run_dir", "run", "--web", "--port", port]) as server:
        wait_until(lambda: listening(port) or server.poll() is not None)
        with Visitor(browser, port) as visitor:
            visitor.expect(visitor.page.locator("#examples button")).to_have_count(len(held_out))
            visitor.click("Example 1")
            visitor.reads("blue, in the typical style")
            visitor.choose("domain", MARKUP)
            visitor.field("Strength").fill("0")
            visitor.reads(f"{MARKUP}, in the typical style, at strength 0")
            assert not visitor.page.locator("img[src=x]").count()
            colours = [pixels(each).mean((0, 1)) for each in held_out]
            assert abs(visitor.download()[1].mean((0, 1)) - colours).max(1).min() < 3

        listeners = {each.laddr.ip for each in server.net_connections() if each.status == psutil.CONN_LISTEN}
        assert listeners == {"127.0.0.1"}
        os.kill(server.pid, signal.SIGINT)
        assert server.wait(60) == 130
