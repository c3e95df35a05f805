"""The viewer's page in headless Chromium, fed by a real daemon."""

import itertools
import shutil
from urllib.parse import urlsplit

import numpy as np
import pytest
from harness import BINS, PATIENCE_S, PIXELS, Events, histogram, wait_until
from numpy.testing import assert_allclose, assert_array_equal

playwright = pytest.importorskip("playwright.sync_api")

NEAR = 40 + 5 * np.arange(PIXELS)
FAR = 220 - 3 * np.arange(PIXELS)


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


class Viewer:
    """A page, and a front end that sends the same events as frame after frame."""

    def __init__(self, daemon, server, page, events):
        self.daemon, self.server, self.page, self.events = daemon, server, page, events
        self.frames = itertools.count()

    def send(self):
        frame = next(self.frames)
        self.daemon.send(self.events.encode(frame=frame))
        return frame

    def text(self, selector):
        return self.page.text_content(selector)

    def expect(self, selector, text):
        playwright.expect(self.page.locator(selector)).to_contain_text(
            text, timeout=PATIENCE_S * 1e3
        )

    def show_frame(self, topic="sum/all"):
        """Sends a frame, and waits for it and its histograms to be drawn."""
        self.daemon.wait_for_topics(topic)
        frame = self.send()
        wait_until(lambda: self.text("#frame") == str(frame) and self.text("#totals"), "the frame")

    def evaluate(self, expression):
        return self.page.evaluate(
            f"import('./main.js').then(({{image, histograms}}) => {expression})"
        )

    def place(self, plot, x, y):
        """Where a point of a plot lies on the page."""
        return self.evaluate(
            f"[{plot}.x.at({x}) + {plot}.canvas.getBoundingClientRect().x,"
            f" {plot}.y.at({y}) + {plot}.canvas.getBoundingClientRect().y]"
        )

    def drag(self, plot, start, end):
        self.page.mouse.move(*self.place(plot, *start))
        self.page.mouse.down()
        self.page.mouse.move(*self.place(plot, *end))
        self.page.mouse.up()

    def colour(self, row, column):
        at = f"image.x.at({column}), image.y.at({row})"
        return bytes(self.evaluate(f"[...image.context.getImageData({at}, 1, 1).data]")).hex()[:6]

    def saved_histograms(self):
        with self.page.expect_download() as download:
            self.page.click("#save")
        return np.genfromtxt(download.value.path(), delimiter=",", names=True)


@pytest.fixture
def open_viewer(browser, start_daemon, start_pixhist, rng):
    """Also checks that the page raises no error and asks for nothing from elsewhere."""
    context = browser.new_context(viewport={"width": 1200, "height": 720})
    errors, hosts = [], set()
    context.on("weberror", lambda error: errors.append(error.error))
    context.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))

    def start(settings=None):
        daemon = start_daemon(settings)
        server = start_pixhist("view", "--from", daemon.publish, "--port", 0)
        daemon.wait_for_topics("peaks")
        events = Events.returns(rng, FAR, 400) + Events.returns(rng, NEAR, 150) + Events.random(rng)
        viewer = Viewer(daemon, server, context.new_page(), events)
        viewer.send()
        viewer.page.goto(server.wait_for_line("^http://"))
        viewer.show_frame()
        return viewer

    yield start
    context.close()
    assert (errors, hosts) == ([], {"127.0.0.1"})


def test_the_image_shows_the_chosen_return_on_a_fitting_scale(open_viewer):
    viewer = open_viewer()
    for choice, truth in [("strongest", FAR), ("nearest", NEAR), ("farthest", FAR)]:
        viewer.page.select_option("#return", label=f"{choice} return")
        assert_allclose(viewer.evaluate("[...image.values]"), truth, atol=1)
        low, high = (float(viewer.page.input_value(end)) for end in ("#low", "#high"))
        assert -1 < truth.min() - low < 10 and -1 < high - truth.max() < 10

    viewer.page.select_option("#colours", "Grey")
    viewer.page.fill("#low", "205")
    viewer.page.fill("#high", "206")
    assert (viewer.colour(0, 3), viewer.colour(3, 0)) == ("ffffff", "202020")

    viewer.page.select_option("#quantity", "invalid")
    totals = histogram(viewer.events).invalid.sum(axis=1)
    assert_array_equal(viewer.evaluate("[...image.values]"), totals)
    viewer.page.mouse.move(*viewer.place("image", 2, 1))
    assert viewer.text("#image-readout") == f"Pixel 6 (row 1, column 2): {totals[6]}"


def test_a_pixel_or_a_region_gives_its_histograms(open_viewer):
    viewer = open_viewer()
    truth = histogram(viewer.events)
    for start, end, topic, pixels in [
        ((3, 2), (1, 1), "sum/1-2,1-3", [5, 6, 7, 9, 10, 11]),
        ((2, 1), (2, 1), "hist/6", [6]),
    ]:
        viewer.drag("image", start, end)
        viewer.show_frame(topic)
        saved = viewer.saved_histograms()
        assert_array_equal(saved["valid"], truth.valid[pixels].sum(axis=0))
        assert_array_equal(saved["invalid"], truth.invalid[pixels].sum(axis=0))
    listed = viewer.page.locator("#peaks td:nth-child(2)").all_text_contents()
    assert_allclose(np.array(listed, float), [FAR[6], NEAR[6]], atol=1)

    viewer.page.check("#add-up")
    viewer.show_frame("hist/6")
    assert_array_equal(viewer.saved_histograms()["valid"], 2 * truth.valid[6])

    viewer.page.click("#peaks tbody tr:nth-child(2)")
    low, high = viewer.evaluate("[histograms.x.low, histograms.x.high]")
    assert (low + high) / 2 == pytest.approx(NEAR[6], abs=1) and high < FAR[6]
    viewer.drag("histograms", (60, 1), (80, 1))
    assert_allclose(viewer.evaluate("[histograms.x.low, histograms.x.high]"), [60, 80], atol=1)
    viewer.page.check("#histogram-log")
    one, ten, hundred = viewer.evaluate("[1, 10, 100].map((n) => histograms.y.at(n))")
    assert one - ten == pytest.approx(ten - hundred)
    viewer.page.click("#zoom-out")
    assert viewer.evaluate("histograms.x.high - histograms.x.low") == BINS

    viewer.page.press("#image", "ArrowDown")
    viewer.daemon.wait_for_topics("hist/10")
    viewer.page.close()
    wait_until(lambda: not any("/" in topic for topic in viewer.daemon.status()["topics"]))


def test_masked_and_missing_pixels_and_losses_are_shown(open_viewer):
    viewer = open_viewer({"detector.mask": [5], "frames.timeout_ms": 50})
    viewer.expect("#losses", "None")
    viewer.events = viewer.events.within(range(12))
    viewer.show_frame()
    assert viewer.page.locator("#marks li").all_text_contents() == ["masked: 1", "missing data: 4"]
    assert (viewer.colour(1, 1), viewer.colour(3, 0)) == ("8d939c", "ff2d55")
    viewer.expect("#losses-note", "1 frames_incomplete")
    first_status = """async () => {
        const { Figures } = await import("./figures.js");
        new Figures().showStatus({ instance: 1, frames_per_second: 1, latency_ns: {},
                                   counters: { events_late: 1 } }, 0);
        return document.getElementById("losses").textContent;
    }"""
    assert viewer.page.evaluate(first_status) == "Some so far"


def test_the_unit_is_used_and_stays_text(open_viewer):
    unit = "<b id=x>µ</b>"
    viewer = open_viewer(
        {"calibration.scale": 0.5, "calibration.offset": 3, "calibration.unit": unit}
    )
    viewer.drag("image", (0, 0), (0, 0))
    viewer.show_frame("hist/0")
    assert_allclose(viewer.evaluate("[...image.values]"), 3 + 0.5 * FAR, atol=0.5)
    assert_allclose(viewer.saved_histograms()["value"], 3 + 0.5 * np.arange(BINS))
    assert unit in viewer.text("#quantity") and unit in viewer.text("#peaks")
    assert viewer.page.locator("#x").count() == 0


def test_it_skips_to_the_newest_frame_and_outlives_restarts(open_viewer, start_pixhist):
    viewer = open_viewer()
    viewer.page.click("#pause")
    shown = viewer.text("#frame")
    for _ in range(200):
        viewer.send()
    viewer.daemon.settle()
    viewer.expect("#losses-note", "in 202 frames")
    assert viewer.text("#frame") == shown
    viewer.send()
    viewer.page.click("#pause")
    viewer.expect("#frame", "202")

    viewer.daemon.stop()
    viewer.server.stop()
    viewer.expect("#state", "pixhist view is gone")
    start_pixhist("view", "--from", viewer.daemon.publish, "--port", urlsplit(viewer.page.url).port)
    viewer.expect("#state", "No word from the daemon")
    viewer.daemon.start()
    viewer.frames = itertools.count()
    viewer.show_frame()
