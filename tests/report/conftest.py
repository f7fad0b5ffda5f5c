import shutil

import pytest


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    if (program := next(filter(None, map(shutil.which, names)), None)) is None:
        pytest.skip("needs Chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser):
    """Open a folder's report, offline. It may raise no error, and ask for no other file."""
    page = browser.new_page(offline=True, viewport={"width": 1280, "height": 800})
    faults = []
    page.on("pageerror", faults.append)
    page.on("request", lambda asked: "/report.html" in asked.url or faults.append(asked.url))

    def visit(folder, anchor=""):
        page.goto((folder / "report.html").as_uri() + anchor)
        assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 500)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 1280
        for link in page.eval_on_selector_all("nav a", "(all) => all.map((link) => link.hash)"):
            assert page.locator(link).count() == 1
        return page

    yield visit
    page.close()
    assert not faults
