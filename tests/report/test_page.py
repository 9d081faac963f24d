import json
import re
import shutil
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

import mfpipe
from mfpipe.pipeline.export import table_of
from mfpipe.report import picture
from mfpipe.report.picture import draw_embedding
from tests.helpers import cli
from tests.report.browsing import chromium, drawn, show, until

pytestmark = pytest.mark.slow

HOSTILE = "</script><script>document.title='run'</script><b>$\\x$"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver")
    with chromium(tmp_path_factory.mktemp("profile")) as driver:
        yield driver


def test_the_maps_controls_work_with_webgl_and_without(browser, roll):
    frame = pd.DataFrame(roll[0], columns=list("xyz"), index=[f"r{row}" for row in range(3000)])
    frame = frame.assign(
        side=np.where(np.arange(3000) < 900, "left", "right"), note=[f"Note {at}!" for at in range(3000)]
    )
    mfpipe.embed(frame[:2500], keep=["side", "note"], n_clusters=4).report("report.html", new=frame[2500:])
    Path("plain.html").write_text(Path("report.html").read_text().replace('getContext("webgl"', 'getContext("none"'))
    for path, painter in (("report.html", "webgl"), ("plain.html", "plain")):
        show(browser, path)
        assert browser.find_element(By.ID, "map").get_attribute("data-painter") == painter
        count, pixels = drawn(browser)
        assert count == 3000
        assert 0.2 < np.mean(pixels[:, 0] > pixels[:, 2]) < 0.7  # The new rows, in orange, are larger and on top.

        Select(browser.find_element(By.ID, "colour")).select_by_visible_text("side")
        browser.find_element(By.XPATH, "//*[@id='legend']/button[.='right']").click()
        count, pixels = drawn(browser)
        assert count == 900
        assert (pixels[:, 0] > pixels[:, 2]).all()
        browser.find_element(By.CSS_SELECTOR, "#legend .all").click()
        assert drawn(browser)[0] == 3000

        browser.find_element(By.ID, "search").send_keys("note 2710!")
        assert browser.find_element(By.ID, "found").text == "1 found"
        browser.find_element(By.CSS_SELECTOR, "#hits button").click()
        canvas, details = browser.find_element(By.ID, "map"), browser.find_element(By.ID, "details")
        ActionChains(browser, duration=0).move_to_element_with_offset(canvas, 100, 100).perform()
        assert not details.is_displayed()
        ActionChains(browser, duration=0).move_to_element(canvas).perform()
        assert details.text.split()[:2] == ["id", "r2710"]
        assert "novelty" in details.text


def test_explore_shows_the_rows_on_loopback_and_to_no_other_host_name(browser, roll):
    result = mfpipe.embed(pd.DataFrame(roll[0]).assign(note="a few words"), keep="note", n_clusters=3)
    with result.explore() as viewer:
        browser.set_window_size(1400, 900)
        browser.get(viewer.url)
        until(browser, lambda: "a few words" in browser.find_element(By.TAG_NAME, "body").text)
        assert "3,000" in browser.find_element(By.TAG_NAME, "body").text
        assert httpx.get(f"{viewer.url}/data/dataset.parquet", headers={"Host": "rebound.test"}).status_code == 400
        browser.get("about:blank")
    with pytest.raises(httpx.ConnectError):
        httpx.get(viewer.url)
    with pytest.raises(mfpipe.InputError, match="holds every row"):
        result.explore(memory="100MiB")


def test_the_page_works_offline_and_users_text_stays_text(browser, roll):
    frame = pd.DataFrame(roll[0], columns=list("xyz"))
    frame.assign(id=[f"<i>{row}" for row in range(3000)], kind=HOSTILE, **{HOSTILE: "a"}).to_parquet(
        "<img src=x>.parquet"
    )
    mfpipe.embed("<img src=x>.parquet", keep=[HOSTILE, "kind"], n_clusters=2).explain()
    assert cli("report", "-o", "report.html", "--labels", "kind").returncode == 0
    browser.get_log("browser")
    page = show(browser, "report.html")
    browser.find_element(By.ID, "search").send_keys("<i>7")
    browser.find_element(By.CSS_SELECTOR, "#hits button").click()
    assert browser.find_element(By.ID, "details").text.startswith(f"id\n<i>7\nlabels\n{HOSTILE}")
    assert all(HOSTILE in browser.find_element(By.ID, name).text for name in ("legend", "colour", "clusters"))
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
