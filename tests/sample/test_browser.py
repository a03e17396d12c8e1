"""The form and the API docs in headless Chromium. Screenshots are left in each test's tmp_path."""

import json
import os

import pytest
from selenium import webdriver
from selenium.common import WebDriverException
from selenium.webdriver.common.by import By

from accounting.models import Invoice
from tests.sample.factories import UserFactory
from tests.support.processes import wait_until
from tests.support.programs import program


class Browser:
    def __init__(self, driver, url):
        self.driver, self.url = driver, url
        self.requests = []

    def open(self, path, heading):
        self.driver.get(self.url + path)
        self.wait_for(heading)

    def text(self):
        try:
            return self.driver.execute_script(
                "return document.readyState == 'complete' && !window.isLeft"
                " ? document.body.innerText : ''"
            )
        except WebDriverException:  # Between two pages.
            return ""

    def wait_for(self, text):
        wait_until(lambda: text in self.text(), f"a page that says {text!r}")

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def fill(self, **values):
        for name, value in values.items():
            self.find(f"[name={name}]").clear()
            self.find(f"[name={name}]").send_keys(value)

    def submit(self, expected):
        self.leave(self.find("button").click)
        self.wait_for(expected)

    def go_back(self, times=1):
        for _ in range(times):
            self.leave(self.driver.back)

    def leave(self, action):
        """Wait until another page is shown, which may look the same or come from the cache."""
        self.driver.execute_script(
            "window.isLeft = true; addEventListener('pageshow', () => window.isLeft = false)"
        )
        action()
        wait_until(self.text, "another page")

    def value(self, name):
        return self.find(f"[name={name}]").get_property("value")

    def network(self):
        """Chromium's record of each request that pages have made."""
        for entry in self.driver.get_log("performance"):
            message = json.loads(entry["message"])["message"]
            if message["method"] == "Network.requestWillBeSent":
                self.requests.append(message["params"])
        return self.requests

    def was_redirected_by_a_replay(self):
        *_, last = [
            each["redirectResponse"] for each in self.network() if "redirectResponse" in each
        ]
        return last["headers"].get("Idempotent-Replayed") == "true"


@pytest.fixture(scope="module", params=["enable", "disable"], ids=["bfcache", "no bfcache"])
def driver(request):
    options = webdriver.ChromeOptions()
    options.binary_location = str(program("chromium"))
    options.page_load_strategy = "none"
    options.set_capability("goog:loggingPrefs", {"performance": "ALL"})
    for argument in [
        "--headless=new",
        "--disable-dev-shm-usage",
        "--no-proxy-server",
        # Without it, going back loads the page again, as after an eviction.
        f"--{request.param}-back-forward-cache",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--window-size=1000,900",
    ]:
        options.add_argument(argument)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    service = webdriver.ChromeService(str(program("chromedriver")))
    with webdriver.Chrome(options, service) as driver:
        yield driver


@pytest.fixture
def browser(driver, server, tmp_path):
    driver.switch_to.new_window("tab")
    driver.get_log("performance")
    yield Browser(driver, server.url)
    driver.save_screenshot(tmp_path / "last.png")
    driver.close()
    driver.switch_to.window(driver.window_handles[0])


@pytest.fixture
def form(browser, client):
    client.force_login(UserFactory())
    cookie = {"name": "sessionid", "value": client.cookies["sessionid"].value, "url": browser.url}
    browser.driver.execute_cdp_cmd("Network.setCookie", cookie)
    browser.open("/invoices/new/", "Issue an invoice")
    browser.fill(customer="Initech <b>", net_amount="100.50")
    return browser


def test_a_double_click_issues_one_invoice_and_lands_on_it(form, breakpoints, server_log):
    box = form.find("button").rect
    mouse = {"x": box["x"] + 5, "y": box["y"] + 5, "button": "left"}

    def click(count):
        for event in ("mousePressed", "mouseReleased"):
            parameters = {"type": event, "clickCount": count, **mouse}
            form.driver.execute_cdp_cmd("Input.dispatchMouseEvent", parameters)

    def submissions():
        # Not asked of the driver, which does not answer while a page is on its way.
        return server_log.read_text().count("POST /invoices/")

    trap, before = breakpoints.arm("Invoice"), submissions()
    click(1)
    with trap.caught():
        click(2)
        wait_until(lambda: submissions() == before + 2, "the second submission")
    form.wait_for("Invoice 1")
    assert form.was_redirected_by_a_replay()
    assert "Initech <b>" in form.text()
    assert Invoice.objects.get().net_amount == 10050


def test_going_back_and_resubmitting_lands_on_the_first_invoice(form):
    form.submit("Invoice 1")
    form.go_back()
    form.submit("Invoice 1")
    assert form.was_redirected_by_a_replay()
    assert Invoice.objects.count() == 1


def test_going_back_and_changing_a_value_is_an_error_page(form):
    form.submit("Invoice 1")
    form.go_back()
    form.fill(net_amount="999")
    form.submit("This form was already submitted")
    assert Invoice.objects.get().net_amount == 10050


def test_a_fresh_form_with_the_same_values_is_a_new_invoice(form):
    form.submit("Invoice 1")
    form.find("a").click()
    form.wait_for("Issue an invoice")
    form.fill(customer="Initech <b>", net_amount="100.50")
    form.submit("Invoice 2")
    assert Invoice.objects.count() == 2


@pytest.mark.parametrize("goes_back", [False, True])
def test_an_invalid_form_can_be_corrected(form, tmp_path, goes_back):
    form.fill(vat_rate="120")
    form.submit("less than or equal to 100")
    form.driver.save_screenshot(tmp_path / "invalid.png")
    if goes_back:
        form.go_back()
    form.fill(vat_rate="10")
    form.submit("Invoice 1")
    assert Invoice.objects.get().vat_amount == 1005


@pytest.mark.parametrize("way", ["back twice", "back and reload"])
def test_a_corrected_form_issues_one_invoice_whichever_page_is_submitted(form, way):
    form.fill(vat_rate="200")
    form.submit("less than or equal to 100")
    form.fill(vat_rate="20")
    form.submit("Invoice 1")
    if way == "back twice":
        form.go_back(2)
        form.fill(customer="Initech <b>", net_amount="100.50", vat_rate="20")
        form.submit("Invoice 1")
    else:
        form.go_back()
        form.leave(form.driver.refresh)  # This posts VAT 200 again.
        form.wait_for("The first submission stands")
        form.leave(form.find("a").click)
        form.wait_for("Invoice 1")
    assert Invoice.objects.count() == 1


def test_a_form_that_is_still_filled_in_after_issuing_another_has_its_first_key(form):
    form.submit("Invoice 1")
    form.leave(form.find("a").click)
    form.go_back(2)
    wait_until(lambda: form.value("customer") == "Initech <b>", "the typed values")
    form.submit("Invoice 1")
    assert Invoice.objects.count() == 1


def test_a_second_tab_keeps_a_key_of_its_own(form):
    form.submit("Invoice 1")
    first_tab = form.driver.current_window_handle
    form.driver.switch_to.new_window("tab")
    second_tab = form.driver.current_window_handle
    form.open("/invoices/new/", "Issue an invoice")
    form.driver.switch_to.window(first_tab)
    form.go_back()
    wait_until(lambda: form.value("customer") == "Initech <b>", "the typed values")
    form.submit("Invoice 1")
    form.driver.close()
    form.driver.switch_to.window(second_tab)
    form.fill(customer="Hooli", net_amount="5")
    form.submit("Invoice 2")
    assert Invoice.objects.count() == 2


def test_an_order_that_has_an_invoice_can_be_changed_after_going_back(form):
    form.fill(order="PO-1")
    form.submit("Invoice 1")
    form.leave(form.find("a").click)
    form.fill(customer="Hooli", net_amount="5", order="PO-1")
    form.submit("already has invoice 1")
    form.go_back()
    form.fill(customer="Hooli", net_amount="5", order="PO-2")
    form.submit("Invoice 2")
    assert Invoice.objects.count() == 2


def test_reloading_a_form_that_was_submitted_makes_a_new_one(form):
    form.submit("Invoice 1")
    form.go_back()
    form.leave(form.driver.refresh)
    form.fill(customer="Hooli", net_amount="5")
    form.submit("Invoice 2")
    assert Invoice.objects.count() == 2


def test_the_api_docs_render_with_no_outside_assets(browser):
    browser.open("/api/docs/", "/api/checkout/")
    browser.find("#operations-invoices-invoices_create button").click()
    browser.wait_for("Idempotency-Key")
    urls = [each["request"]["url"] for each in browser.network()]
    assert any("swagger-ui-bundle" in url for url in urls)
    assert [url for url in urls if not url.startswith((f"{browser.url}/", "data:"))] == []
