import shutil

import pytest

import pilot_dask

LOCAL = ("file:", "data:", "blob:", "about:")


@pytest.fixture(scope="session")
def folder(finished, tmp_path_factory):
    """The finished results, with the genes of two states."""
    path = shutil.copytree(finished.path, tmp_path_factory.mktemp("page") / "results")
    pilot_dask.genes(path, state=["type_1", "type_2"])
    return path


@pytest.fixture(scope="module")
def tab():
    """One tab of Chromium for a whole module, since starting it costs more than most tests."""
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium")
    if chromium is None:
        pytest.skip("chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=["--disable-quic", "--disable-gpu"]).new_page()


@pytest.fixture
def open_page(tab):
    """Opens a folder's report, unless it is open, and fails on any request or script error."""
    trouble = []
    listeners = {
        "request": lambda request: request.url.startswith(LOCAL) or trouble.append(request.url),
        "pageerror": lambda error: trouble.append(error),
        "console": lambda message: message.type == "error" and trouble.append(message.text),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def open_report(folder, width=1280):
        address = (folder / "report.html").as_uri()
        size = {"width": width, "height": 800}
        if tab.url.startswith(address) and tab.viewport_size == size:
            tab.keyboard.press("Escape")
            tab.wait_for_selector("#lookup", state="hidden")
        else:
            tab.goto("about:blank")
            tab.set_viewport_size(size)
            tab.goto(address)
            tab.wait_for_selector("body.ready")
        return tab

    yield open_report
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not trouble
