import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

import mfpipe
from mfpipe.pipeline.export import table_of
from mfpipe.report import picture
from mfpipe.report.picture import draw_embedding
from tests.helpers import cli

pytestmark = pytest.mark.slow

HOSTILE = "</script><script>document.title='run'</script><b>$\\x$"


@pytest.fixture
def browser(tmp_path):
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    quiet = [f"disable-{what}" for what in ("gpu", "quic", "background-networking", "component-update", "sync")]
    for flag in [
        "headless",
        "no-first-run",
        *quiet,
        f"user-data-dir={tmp_path / 'profile'}",
        *["no-sandbox"] * (os.geteuid() == 0),
    ]:
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def test_the_page_works_offline_and_users_text_stays_text(browser, roll):
    frame = pd.DataFrame(roll[0], columns=list("xyz"))
    frame.assign(id=[f"<i>{row}" for row in range(3000)], kind=HOSTILE, **{HOSTILE: "a"}).to_parquet(
        "<img src=x>.parquet"
    )
    mfpipe.embed("<img src=x>.parquet")
    assert cli("report", "-o", "report.html", "--labels", "kind").returncode == 0
    page = Path("report.html").resolve().as_uri()
    browser.get(page)
    WebDriverWait(browser, 60).until(lambda _: browser.find_elements(By.CSS_SELECTOR, "#explorer .point"))
    browser.execute_script("Plotly.Fx.hover('explorer', [{curveNumber: 0, pointNumber: 7}])")
    hovered = browser.find_element(By.CSS_SELECTOR, ".hovertext").get_attribute("textContent")
    assert hovered.startswith(f"<i>7{HOSTILE}")
    assert browser.title == "isomap · mfpipe report"
    assert "<img src=x>.parquet" in browser.find_element(By.TAG_NAME, "body").text
    assert browser.find_element(By.TAG_NAME, "h2").text == "Findings"

    browser.set_window_size(500, 800)
    WebDriverWait(browser, 10).until(lambda _: browser.execute_script("return document.body.scrollWidth <= innerWidth"))
    assert [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"] == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    requests = [event["params"] for event in events if event["method"] == "Network.requestWillBeSent"]
    urls = {each["request"]["url"] for each in requests if each["documentURL"] == page}
    assert {url for url in urls if not url.startswith("data:")} == {page}


@pytest.mark.parametrize("most_dots", [0, 10_000])
@pytest.mark.parametrize(("labels", "n_components"), [(None, 2), ("classes", 2), ("measures", 1)])
def test_the_picture_shows_the_rows_as_dots_or_by_density(monkeypatch, roll, most_dots, labels, n_components):
    monkeypatch.setattr(picture, "MOST_DOTS", most_dots)
    given = {"classes": np.where(roll[1][:, 0] > 50, "far", "near"), "measures": roll[1][:, 0], None: None}[labels]
    mfpipe.embed(roll[0], n_components=n_components).report("picture.png", given)
    pixels = imread("picture.png")[..., :3].reshape(-1, 3)
    coloured = pixels[np.ptp(pixels, axis=1) > 0.1]
    assert len(coloured) > 0.05 * len(pixels)
    assert (np.mean(coloured[:, 2] > coloured[:, 0]) > 0.99) == (labels is None)  # All blue, unless labelled.


def test_a_picture_says_how_many_rows_it_does_not_show_in_place(roll):
    rows = np.vstack([roll[0], [[1e5, 0, 0], [np.nan, 0, 0], [np.nan, 1, 1]]])
    result = mfpipe.embed(rows, method="pca", invalid="skip")
    figure = draw_embedding(table_of(result._fitted), None, True)
    assert re.match("1 row beyond the frame.*; 2 rows with no coordinates", figure.axes[0].get_title("right"))
