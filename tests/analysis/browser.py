"""The report's page alone in an empty folder, in one of the system's browsers, with no network."""

import io
import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from PIL import Image
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.ui import WebDriverWait

# The driver, which Selenium would try to download unless given its path, and what else it takes.
PROGRAMS = {
    "chromium": ["chromedriver", "chromium"],
    "firefox": ["geckodriver", "firefox-esr"],
    "webkit": ["WebKitWebDriver", "Xvfb"],
}
# Put ahead of the page's own scripts. It refuses and records each request, in any browser.
WATCH = """<script>
  window.errors = [];
  addEventListener("error", (event) => event.message && errors.push(event.message), true);
  addEventListener("unhandledrejection", (event) => errors.push(`${event.reason}`));
  addEventListener("securitypolicyviolation", (event) => errors.push(`asked ${event.blockedURI}`));
  console.warn = console.error = (...words) => errors.push(words.join(" "));
</script><meta http-equiv="Content-Security-Policy"
  content="default-src 'unsafe-inline' 'unsafe-eval' data: blob:">"""
SETTLED = """(async () => {
  const frame = () => new Promise(requestAnimationFrame);
  const onScreen = (box) => !box.hidden && box.getBoundingClientRect().top < innerHeight
    && box.getBoundingClientRect().bottom > 0;
  const waits = ({ panel }) => panel.isStale || !panel.plot?.view?.has_finished();
  do await frame(); while ([...document.querySelectorAll(".panel")].filter(onScreen).some(waits));
  await frame();
})()"""
VISIBLE = "[...document.querySelectorAll(arguments[0])].filter((one) => one.checkVisibility())"
PLACE = """(({ panel: { chart, plot: { view: { frame } } } }, x, y) => {
  const box = chart.getBoundingClientRect();
  return [box.left + frame.x_scale.compute(x), box.top + frame.y_scale.compute(y)];
})(...arguments)"""


def lacking(name):
    return [program for program in PROGRAMS[name] if not shutil.which(program)]


@contextmanager
def started(name):
    driver, program = map(shutil.which, PROGRAMS[name])
    with ExitStack() as stack:
        if name == "chromium":
            options = webdriver.ChromeOptions()
            options.binary_location = program
            flags = ["--headless", "--host-resolver-rules=MAP * ~NOTFOUND", "--hide-scrollbars"]
            flags += ["--blink-settings=primaryPointerType=4,primaryHoverType=2"]  # a mouse
            options.arguments.extend(flags + ["--no-sandbox"] * (os.geteuid() == 0))
            browser = webdriver.Chrome(options, webdriver.ChromeService(driver))
        elif name == "firefox":
            options = webdriver.FirefoxOptions()
            options.binary_location = program
            options.add_argument("--headless")
            options.set_preference("network.dns.disabled", True)
            options.set_preference("ui.primaryPointerCapabilities", 6)  # a mouse
            browser = webdriver.Firefox(options, webdriver.FirefoxService(driver))
        else:  # it has no headless mode
            command = [program, "-displayfd", "1", "-screen", "0", "1400x1100x24"]
            screen = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(screen.terminate)
            env = os.environ | {"DISPLAY": f":{int(screen.stdout.readline())}"}
            service = webdriver.WebKitGTKService(driver, env=env)
            browser = webdriver.WebKitGTK(webdriver.WebKitGTKOptions(), service)
        yield stack.enter_context(browser)


class Tab:
    """A browser has one at a time. Only Chromium can play a phone."""

    def __init__(self, browser, path, size=(1100, 900), phone=False):
        self.browser = browser
        if browser.name == "chrome":
            screen = {"width": size[0], "height": size[1], "deviceScaleFactor": 1, "mobile": phone}
            self.emulate("setDeviceMetricsOverride", **screen)
            self.emulate("setTouchEmulationEnabled", enabled=phone)
        else:
            browser.set_window_size(*size)
        with tempfile.TemporaryDirectory() as folder:
            alone, start = Path(folder, "index.html"), '<meta charset="utf-8">'
            alone.write_text(path.read_text("utf-8").replace(start, start + WATCH, 1), "utf-8")
            browser.get(address := alone.as_uri())
            self.until(
                lambda: self.value("[document.URL, document.readyState]") == [address, "complete"]
            )
        self.value("document.getElementById('curves')?.scrollIntoView()")

    def emulate(self, command, **settings):
        self.browser.execute_cdp_cmd(f"Emulation.{command}", settings)

    def value(self, expression, *arguments):
        return self.browser.execute_script(f"return {expression}", *arguments)

    def until(self, condition):
        return WebDriverWait(self.browser, 30, 0.02).until(lambda _: condition())

    @property
    def errors(self):
        return self.value("window.errors ?? []")

    # Elements

    def visible(self, selector):
        return self.value(VISIBLE, selector)

    def texts(self, selector):
        texts = self.value(f"{VISIBLE}.map((one) => one.innerText)", selector)
        return [" ".join(text.split()) for text in texts]

    def text(self, selector, holding=""):
        """Once there is one that holds those words."""
        return self.until(lambda: [text for text in self.texts(selector) if holding in text])[0]

    def find(self, selector, text=None):
        """In view, where no bar covers it."""
        found = self.visible(selector)[self.texts(selector).index(text) if text else 0]
        if not self.value("arguments[0].closest('#bar, #tip, dialog, .panel')", found):
            self.value("arguments[0].scrollIntoView({block: 'center'})", found)
        return found

    def click(self, selector, text=None):
        self.click_at(*self.middle(self.find(selector, text)))

    def middle(self, element):
        self.value("arguments[0].scrollIntoView({block: 'nearest'})", element)
        box = self.value("arguments[0].getClientRects()[0].toJSON()", element)
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    def choose(self, *names):
        for name in names:
            self.click(".choice label", name)

    def select(self, selector, label):
        box, option = self.find(selector), "[...arguments[0]].find((o) => o.text === arguments[1])"
        self.set(box, self.value(f"{option}.value", box, label))

    def set(self, box, value):
        self.value("arguments[0].value = arguments[1]", box, value)
        for name in ("input", "change"):
            self.value(f"arguments[0].dispatchEvent(new Event('{name}', {{bubbles: true}}))", box)

    # Input

    def point(self, *places, drags=False, clicks=0):
        actions = ActionChains(self.browser, duration=0)
        mouse = actions.w3c_actions.pointer_action
        for index, place in enumerate(places):
            mouse.move_to_location(*map(round, place))
            if drags and not index:
                mouse.pointer_down()
        if drags:
            mouse.pointer_up()
        for _ in range(clicks):
            mouse.click()
        actions.perform()

    def click_at(self, x, y):
        self.point((x, y), clicks=1)

    def touch(self, *places):
        events = [("touchMove" if i else "touchStart", [p]) for i, p in enumerate(places)]
        for kind, fingers in [*events, ("touchEnd", [])]:
            event = {"type": kind, "touchPoints": [{"x": x, "y": y} for x, y in fingers]}
            self.browser.execute_cdp_cmd("Input.dispatchTouchEvent", event)

    def press(self, words):
        """Names of keys, such as TAB, or text."""
        actions = ActionChains(self.browser)
        for word in words.split():
            if word == "BACKTAB":
                actions.key_down(Keys.SHIFT).send_keys(Keys.TAB).key_up(Keys.SHIFT)
            else:
                actions.send_keys(getattr(Keys, word, word))
        actions.perform()

    # Charts

    def settle(self):
        self.value(SETTLED)

    def panel(self, index=0):
        box = self.visible(".panel")[index]
        self.value("arguments[0].scrollIntoView({block: 'nearest'})", box)
        self.settle()
        return box

    def drawn(self, kind, index=0):
        """The columns of the chart's lines, bands, levels, signs, bars or points."""
        return self.value(f"arguments[0].panel.plot.sources.{kind}.data", self.panel(index))

    def span(self, axis="x"):
        ends = f"arguments[0].panel.plot.figure.{axis}_range"
        return self.value(f"[{ends}.start, {ends}.end]", self.panel())

    def colours(self):
        """Of the first chart's pixels."""
        box = self.value("arguments[0].getBoundingClientRect().toJSON()", self.panel())
        screen = Image.open(io.BytesIO(self.browser.get_screenshot_as_png()))
        picture = screen.crop([box[side] for side in ("left", "top", "right", "bottom")])
        return {f"#{bytes(rgb).hex()}" for _, rgb in picture.convert("RGB").getcolors(2**24)}

    def place(self, x, y, index=0):
        """Where on the screen that point of the chart is."""
        return self.value(PLACE, self.panel(index), x, y)
