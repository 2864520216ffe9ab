"""What the tests of the web page share."""

from contextlib import contextmanager

from playwright.sync_api import expect

expect.set_options(timeout=60_000)


@contextmanager
def visiting(browser, url, place="", *, failed_requests=False, **options):
    """Yield a page, and then check that it logged no error and asked for nothing outside `url`."""
    page = browser.new_page(**{"viewport": {"width": 1440, "height": 900}} | options)
    errors, requests = [], []
    page.on("console", lambda message: message.type in ("error", "warning") and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("dialog", lambda dialog: (errors.append("a script in a name ran"), dialog.dismiss()))
    page.on("request", lambda request: requests.append(request.url))
    try:
        page.goto(f"{url}/#/{place}")
        yield page
    finally:
        page.close()
    assert [error for error in errors if not (failed_requests and error.startswith("Failed to load resource"))] == []
    assert [request for request in requests if not request.startswith(f"{url}/")] == []


def card(page, name):
    return page.get_by_role("region", name=name, exact=True)


def first_cells(page):
    return page.locator("tbody td:first-child")


def refresh(page):
    """Make the page ask again now, and wait for the first answer."""
    with page.expect_response(lambda response: "/api/v1/cluster" in response.url):
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
