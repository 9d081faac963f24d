"""A real browser, with WebGL in software, that can reach only this machine."""

import base64
import contextlib
import io
import os
import shutil
from pathlib import Path

from matplotlib.image import imread
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait


@contextlib.contextmanager
def chromium(profile):
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    quiet = [f"disable-{what}" for what in ("quic", "background-networking", "component-update", "sync")]
    for flag in [
        "headless",
        "no-first-run",
        *quiet,
        "use-angle=swiftshader",
        "enable-unsafe-swiftshader",
        "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        f"user-data-dir={profile}",
        *["no-sandbox"] * (os.geteuid() == 0),
    ]:
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def until(browser, condition):
    return WebDriverWait(browser, 30, 0.05).until(lambda _: condition())


def drawn(browser):
    """How many points the map holds, and the colours of its pixels."""
    browser.execute_async_script("requestAnimationFrame(() => requestAnimationFrame(arguments[0]))")
    canvas = browser.find_element(By.ID, "map")
    picture = browser.execute_script("return arguments[0].toDataURL()", canvas).partition(",")[2]
    pixels = imread(io.BytesIO(base64.b64decode(picture)))
    return int(canvas.get_attribute("data-drawn")), pixels[pixels[..., 3] > 0.7][:, :3]


def show(browser, path):
    browser.set_window_size(1100, 1400)
    browser.get(page := Path(path).resolve().as_uri())
    until(browser, lambda: browser.find_element(By.ID, "map").get_attribute("data-drawn"))
    return page
