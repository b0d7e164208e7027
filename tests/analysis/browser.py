"""The report's page alone in an empty folder, in the system's Chromium, with the network off."""

import io
import shutil
from contextlib import contextmanager

from PIL import Image
from playwright.sync_api import sync_playwright

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
SETTLED = """async () => {
  const frame = () => new Promise(requestAnimationFrame);
  const onScreen = (box) => !box.hidden && box.getBoundingClientRect().top < innerHeight
    && box.getBoundingClientRect().bottom > 0;
  const waits = ({ panel }) => panel.stale || !panel.view?.has_finished();
  const deadline = Date.now() + 30_000;
  do {
    await frame();
    if (Date.now() > deadline) throw new Error("a chart is not drawn");
  } while ([...document.querySelectorAll(".panel")].filter(onScreen).some(waits));
  await frame();
}"""
PLACE = """({ panel: { chart, view: { frame } } }, [x, y]) => {
  const box = chart.getBoundingClientRect();
  return [box.left + frame.x_scale.compute(x), box.top + frame.y_scale.compute(y)];
}"""


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        no_hosts = "--host-resolver-rules=MAP * ~NOTFOUND"
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[no_hosts])


class Tab:
    def __init__(self, browser, path, **options):
        options = {"viewport": {"width": 1100, "height": 900}} | options
        self.page = browser.new_context(offline=True, **options).new_page()
        self.errors, self.requests = [], []
        self.page.on("pageerror", lambda error: self.errors.append(error.stack))
        self.page.on("console", lambda line: self.errors.append(line.text))
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.goto(f"{path.as_uri()}#curves")

    @property
    def outside_requests(self):
        return [url for url in self.requests[1:] if not url.startswith(("data:", "blob:"))]

    def settle(self):
        self.page.evaluate(SETTLED)

    def panel(self, index=0):
        box = self.page.locator(".panel:visible").nth(index)
        box.evaluate("box => box.scrollIntoView({block: 'nearest'})")
        self.settle()
        return box

    def choose(self, *names):
        for name in names:
            self.page.get_by_role("radio", name=name).check()

    def drawn(self, kind, index=0):
        """The columns of the chart's lines, bands, levels, bars or points."""
        return self.panel(index).evaluate("(box, kind) => box.panel.sources[kind].data", kind)

    def colours(self, index=0):
        """Of the chart's pixels."""
        picture = Image.open(io.BytesIO(self.panel(index).locator(".chart").screenshot()))
        return {f"#{bytes(rgb).hex()}" for _, rgb in picture.convert("RGB").getcolors(2**24)}

    def place(self, x, y, index=0):
        """Where on the screen that point of the chart is."""
        return self.panel(index).evaluate(PLACE, [x, y])

    def titles(self):
        return self.page.locator(".panel:visible h3").all_inner_texts()

    def text(self, selector):
        self.page.locator(selector).wait_for()
        return " ".join(self.page.inner_text(selector).split())
