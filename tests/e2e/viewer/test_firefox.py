"""The main flow in a stock Firefox, which Playwright cannot drive."""

import shutil

import pytest
from marionette_driver import By, Wait
from marionette_driver.errors import NoSuchElementException, StaleElementException
from marionette_driver.marionette import Marionette

from tests.e2e.support.program import reserve_port
from tests.e2e.viewer.viewer_page import CAPTURE_SCRIPT, decode_data_url, parse_integers


@pytest.fixture
def firefox(tmp_path):
    executable = shutil.which("firefox-esr") or shutil.which("firefox")
    if not executable:
        pytest.skip("firefox is not on PATH")
    options = {"headless": True, "gecko_log": str(tmp_path / "gecko.log"), "workspace": tmp_path}
    with reserve_port() as port:
        options["port"] = port
    driver = Marionette(bin=executable, **options)
    driver.start_session()
    driver.set_window_rect(width=1280, height=900)
    yield driver
    driver.cleanup()


def test_main_flow_in_firefox(firefox, viewer_server, slide_name):
    ignored = (NoSuchElementException, StaleElementException)
    wait = Wait(firefox, timeout=60, ignored_exceptions=ignored)

    def find(selector):
        return firefox.find_element(By.CSS_SELECTOR, selector)

    def click(selector):
        wait.until(lambda _: find(selector).is_displayed())
        find(selector).click()

    def read_integer(selector):
        return wait.until(lambda _: parse_integers(find(selector).text))[0]

    def capture():
        script = f"({CAPTURE_SCRIPT})().then(arguments[0])"
        return decode_data_url(
            wait.until(lambda _: firefox.execute_async_script(script, sandbox=None))
        )

    firefox.navigate(viewer_server.url)
    click(f"button[value$='={slide_name}']")
    click("#analyse")
    cell_count = read_integer("#headline strong")
    assert cell_count == viewer_server.count_cells(slide_name)

    click("[data-tool=rectangle]")
    mouse = firefox.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
    mouse.pointer_move(400, 250).pointer_down().pointer_move(750, 600, duration=100)
    mouse.pointer_up().perform()
    assert 20 < read_integer(".region-count") < cell_count

    with_cells = capture()
    click("[aria-controls=layers]")
    click("#cells-visible")
    assert (with_cells != capture()).any(2).mean() > 0.02
