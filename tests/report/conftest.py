import shutil

import pytest


@pytest.fixture(scope="package")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium")
    if chromium is None:
        pytest.skip("chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=["--disable-quic"])


@pytest.fixture
def open_page(browser):
    """Opens a folder's report, and fails on any request or script error."""
    trouble = []
    pages = []

    def open_report(folder, width=1280):
        page = browser.new_page(viewport={"width": width, "height": 800})
        pages.append(page)
        page.on("request", lambda request: request.url.startswith(LOCAL) or trouble.append(request.url))
        page.on("pageerror", trouble.append)
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.goto((folder / "report.html").as_uri())
        page.wait_for_selector("body.ready")
        return page

    yield open_report
    for page in pages:
        page.close()
    assert not trouble


LOCAL = ("file:", "data:", "blob:")
