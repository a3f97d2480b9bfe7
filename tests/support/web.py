"""Redis filled without Kafka, and browsers, for the web page's tests and its benchmark."""

import os
import shutil
from collections import defaultdict
from contextlib import ExitStack, closing, contextmanager
from functools import cache

from playwright.sync_api import expect, sync_playwright

from fairtide.log.topics import DEFAULT_PREFIX, Topic
from fairtide.views.live.publisher import Publisher
from fairtide.views.live.store import Store
from fairtide.views.live.tabulator import TABLES, Tabulator
from fairtide.views.web import Archive, serve_web

LAPTOP = {"width": 1366, "height": 768}
PHONE = {"width": 375, "height": 667}
TIMEOUT_MS = 60_000  # a busy machine must not fail a test

expect.set_options(timeout=TIMEOUT_MS)

_PROGRAMS = {
    "chromium": ("chromium", "chromium-browser", "google-chrome"),
    "firefox": ("firefox-esr", "firefox"),
}
# Neither browser resolves a name or uses a proxy, so they reach only the addresses that tests give.
_CHROMIUM_FLAGS = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
_FIREFOX_PREFERENCES = {  # Playwright's own turn off updates and telemetry
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "dom.push.connection.enabled": False,
    "dom.ipc.processPrelaunch.enabled": False,
}


def fill_redis(log, url):
    """Write all of the log as `fairtide views` would."""
    tables, store = defaultdict(dict), Store(url, log.pool, DEFAULT_PREFIX)
    with closing(Tabulator(log, tables.__getitem__)) as tabulator, closing(store):
        while not tabulator.current:
            update = tabulator.advance(log.span(Topic.ROUNDS).end)
            for key in TABLES:
                merged = tables[key] | update.fields[key]
                tables[key] = {field: value for field, value in merged.items() if value}
        publisher = Publisher(store)
        publisher.claim()
        assert publisher.refill(tabulator.head(), tabulator.everything())


@contextmanager
def served(folder):
    with closing(Archive(folder)) as archive, serve_web(archive, "127.0.0.1", 0) as port:
        yield f"http://127.0.0.1:{port}"


def program(browser):
    named = os.environ.get(browser.upper())
    path = named or next(filter(None, map(shutil.which, _PROGRAMS[browser])), None)
    assert path, f"Install {_PROGRAMS[browser][0]}, or set {browser.upper()} to its path."
    return path


@contextmanager
def windows():
    """A function that gives a window of "chromium" or "firefox", started when first wanted."""
    with sync_playwright() as playwright, ExitStack() as stack:

        @cache
        def window(name):
            settings = {
                "chromium": {"args": _CHROMIUM_FLAGS},
                # This channel drives a stock Firefox, by WebDriver BiDi.
                "firefox": {"channel": "moz-firefox", "firefox_user_prefs": _FIREFOX_PREFERENCES},
            }
            started = playwright[name].launch(executable_path=program(name), **settings[name])
            context = stack.enter_context(closing(started)).new_context(viewport=LAPTOP)
            context.set_default_timeout(TIMEOUT_MS)
            return context

        yield window


@contextmanager
def chromium():
    with windows() as window:
        yield window("chromium").browser


@contextmanager
def watched_page(window):
    """A tab whose scripts must not fail, break its content policy or ask another site."""
    faults = []

    def note_message(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    def note_request(request):
        if not request.url.startswith("http://127.0.0.1:"):
            faults.append(request.url)

    with closing(window.new_page()) as page:
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("console", note_message)
        page.on("request", note_request)
        yield page
    assert not faults


def explanation(page):
    return page.get_by_role("article", name="Explanation")


def card(page):
    return page.get_by_role("complementary")


def link(within, name):
    return within.get_by_role("link", name=name, exact=True).first


def table(within, name):
    return within.get_by_role("table", name=name, exact=True)


def column(within, name, title):
    return table(within, name).locator(f'td[data-label="{title}"]')


def fact(within, name):
    return within.locator(f'dd[data-key="{name}"]')


def expect_round(page, number):
    expect(page.locator("#stamp")).to_contain_text(f"round {number:,} ·")
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")


def poll(page):
    """Has the page ask now, rather than in two seconds."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def api(page, question):
    return page.evaluate("async url => (await fetch(url)).json()", f"api/{question}")
