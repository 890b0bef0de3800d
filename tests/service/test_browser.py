"""From the first start to finished reports, in Chromium. Set SCREENSHOTS to a folder to keep every page."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import insitu
from insitu.algorithms.registry import ALGORITHMS, algorithm_named
from tests.service.running import PASSWORD, PATIENCE, serving
from tests.support.postgres import PASSWORD as DATABASE_PASSWORD

DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 375, "height": 700}
expect.set_options(timeout=15_000)


class Person:
    def __init__(self, browser, service):
        self.service, self.page = service, browser.new_page(base_url=service.url, viewport=DESKTOP)
        self.faults = []
        self.page.on("pageerror", lambda error: self.faults.append(error))
        self.page.on("console", lambda note: "Security Policy" in note.text and self.faults.append(note.text))
        self.page.on("request", lambda sent: sent.url.startswith(service.url) or self.faults.append(sent.url))
        self.page.on("dialog", lambda one: one.accept() if one.type == "confirm" else self.faults.append(one))

    def fill(self, within="main", **fields):
        for label, value in fields.items():
            self.page.locator(within).get_by_label(label.replace("_", " "), exact=True).first.fill(value)

    def sign_in_by_keyboard(self, name):
        self.page.keyboard.type(name)
        self.page.keyboard.press("Tab")
        self.page.keyboard.type(f"{PASSWORD}\n")

    def press(self, name, role="button"):
        self.page.get_by_role(role, name=name).first.click()
        self.settle()

    def choose(self, label, option):
        self.page.get_by_label(label, exact=True).select_option(option)
        self.settle()

    def settle(self):
        self.page.wait_for_load_state()
        expect(self.page.locator("[aria-busy=true]")).to_have_count(0)

    def look(self, name):
        """Every page fits a phone, names its controls, and asks nothing of another host."""
        for size in (PHONE, DESKTOP):
            self.page.set_viewport_size(size)
            if folder := os.environ.get("SCREENSHOTS"):
                self.page.screenshot(path=Path(folder, f"{name}-{size['width']}.png"), full_page=True)
            assert self.page.evaluate("document.documentElement.scrollWidth") <= size["width"]
        unnamed = "all => all.filter(one => !one.labels.length && !one.ariaLabel).map(one => one.outerHTML)"
        assert not self.page.locator("input:not([type=hidden]), select").evaluate_all(unnamed)
        assert not self.faults

    def compose(self, source, table, algorithm):
        self.page.goto("/new")
        self.choose("Source", source)
        if table:
            self.choose("Table", table)
        self.page.locator(f"#algorithm-{algorithm}").check()
        self.settle()
        if kind := algorithm_named(algorithm).needs.target:
            self.choose("Target", {"number": "price", "class": "sold_fast"}[kind])

    def run(self):
        self.press("Run")
        expect(self.page.locator(".state.finished, [role=alert]")).to_be_visible(timeout=PATIENCE * 1000)
        assert not self.page.get_by_role("alert").all_inner_texts()

    def download(self, name, role="link"):
        with self.page.expect_download() as download:
            self.page.get_by_role(role, name=name).click()
        return Path(download.value.path())


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])


@pytest.fixture(scope="module")
def admin(browser, cluster, homes, tmp_path_factory):
    """The administrator of a new service, who has listed a host, saved two connections and uploaded a file."""
    folder = tmp_path_factory.mktemp("browser")
    with serving(folder, "--workers", 1) as service:
        admin = Person(browser, service)
        admin.page.goto(service.link)
        admin.look("setup")
        admin.sign_in_by_keyboard("maria")
        expect(admin.page.get_by_role("heading", name="New process")).to_be_visible()
        admin.press("Results", "link")
        admin.look("no-results")
        admin.press("Admin", "link")
        admin.fill(Host="127.0.0.1", Port=str(cluster.port))
        admin.press("Add host")
        admin.press("Let rows leave")
        admin.fill(
            **{"Database, per hour": "2.4", "This service, per hour": "0.4", "Transfer, per GB": "0.09"}
        )
        admin.press("Save prices")
        for database in ("plain", "routines"):
            admin.press("Data", "link")
            admin.fill(Name=database, Database=database, User="ana", Password=DATABASE_PASSWORD)
            admin.press("Test and save")
        admin.press("Data", "link")
        insitu.example(600).write(folder / "homes.csv")
        admin.page.get_by_label("File", exact=True).set_input_files(folder / "homes.csv")
        admin.press("Upload")
        yield admin


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("mode", ["upload", "local", "hybrid", "cloud"])
def test_every_algorithm_reaches_a_report(admin, homes, algorithm, mode):
    page = admin.page
    if mode == "upload":
        admin.compose("homes.csv", None, algorithm)
    else:
        admin.compose("routines", homes, algorithm)
        page.locator(f"[data-mode={mode}] input").check()
    admin.run()
    expect(page.get_by_role("heading", level=1).first).to_contain_text(algorithm_named(algorithm).title)
    expect(page.locator(".insitu-report dl").first).to_contain_text(f"{mode.replace('upload', 'local')}, ")
    expect(page.locator(".insitu-report svg").first).to_be_visible()
    if mode == "upload":
        admin.look(f"report-{algorithm}")


def test_suggest_marks_the_best_and_explains_what_is_unavailable(admin, homes):
    page = admin.page
    admin.compose("plain", homes, "linear")
    admin.press("Suggest")
    expect(page.locator("[data-mode=local] input")).to_be_disabled()
    expect(page.locator("[data-mode=local]")).to_contain_text("not installed")
    expect(page.locator("[data-mode=hybrid] .figures")).to_contain_text("USD")
    expect(page.locator("#suggest")).to_be_focused()
    best = page.locator("[data-mode]:has(.best)").get_attribute("data-mode")
    admin.look("new")
    admin.run()
    expect(page.locator(".pairs")).to_contain_text(best)


def test_a_mistake_keeps_the_form(admin):
    admin.compose("homes.csv", None, "linear")
    admin.fill(alpha="much")
    admin.page.get_by_label("rooms", exact=True).uncheck()
    admin.press("Run")
    expect(admin.page.get_by_role("alert")).to_contain_text("alpha cannot be 'much'")
    expect(admin.page.get_by_label("rooms", exact=True)).not_to_be_checked()
    admin.look("new-mistake")


def test_a_result_is_validated_downloaded_scored_and_shared(admin, browser):
    page = admin.page
    admin.compose("homes.csv", None, "linear")
    page.get_by_label("rooms", exact=True).uncheck()
    page.get_by_text("Validation", exact=True).click()
    admin.fill(**{"Hold-out share": "0.25", "Folds": "3"})
    admin.run()
    result = page.url
    expect(page.get_by_role("heading", name="Held-out rows")).to_be_visible()
    expect(page.get_by_role("heading", name="3-fold cross-validation")).to_be_visible()
    model = insitu.load(admin.download("Download model"))
    assert "area_m2" in model.feature_names_
    assert "rooms" not in model.feature_names_
    assert admin.download("Download SQL", "button").read_text().startswith(model.to_sql("postgres"))

    admin.press("Edit as new", "link")
    expect(page.get_by_label("rooms", exact=True)).not_to_be_checked()
    expect(page.get_by_label("Folds", exact=True)).to_have_value("3")
    page.goto(result)
    admin.press("Score a table", "link")
    admin.choose("Source", "Example: homes")
    admin.look("score")
    admin.press("Score")
    scores = insitu.read(admin.download("Download scores")).to_arrow()["prediction"].to_pylist()
    assert scores == pytest.approx(model.predict(insitu.example()).to_arrow()["prediction"].to_pylist())
    admin.look("scores")

    admin.press("Admin", "link")
    admin.fill(Name="omar", First_password="a first password")
    admin.press("Add user")
    admin.press("Reset the password of omar")
    admin.fill(New_password=PASSWORD)
    admin.look("admin-reset")
    admin.press("Reset and sign them out")
    admin.look("admin")
    omar = Person(browser, admin.service)
    omar.page.goto(result)
    omar.look("sign-in")
    omar.sign_in_by_keyboard("omar")
    expect(omar.page.get_by_role("alert")).to_contain_text("no such job")
    omar.look("refusal")
    page.goto(result)
    admin.fill(Users_who_may_see_this_result="omar")
    admin.press("Save sharing")
    admin.look("result")
    omar.page.reload()
    expect(omar.page.get_by_text("shared by maria")).to_be_visible()
    expect(omar.page.get_by_role("button", name="Delete")).to_have_count(0)


def test_the_list_follows_jobs_and_cancels_reruns_and_deletes_them(admin, gate):
    page = admin.page
    page.goto("/admin")
    admin.press("Keep rows inside")
    page.goto("/new")
    admin.choose("Source", "routines")
    admin.choose("Table", gate.name)
    admin.choose("Target", "y")
    expect(page.get_by_text("There is no preview")).to_be_visible()
    expect(page.locator("[data-mode=cloud] input")).to_be_disabled()
    admin.press("Run")
    expect(page.get_by_role("progressbar")).to_be_visible()
    admin.look("running")
    admin.compose("homes.csv", None, "pca")
    admin.press("Run")
    admin.press("Results", "link")
    newest, second = page.locator("tbody tr").nth(0), page.locator("tbody tr").nth(1)
    expect(newest).to_contain_text("Queued, no. 1")
    expect(second).to_contain_text("%")
    admin.look("results")
    second.get_by_role("button", name="Cancel").click()
    expect(second).to_contain_text("Cancelled")
    expect(newest).to_contain_text("Finished")
    gate.open()
    second.get_by_role("button", name="Rerun").click()
    expect(newest).to_contain_text(gate.name)
    expect(newest).to_contain_text("Finished")
    newest.get_by_role("button", name="Delete").click()
    expect(newest).to_contain_text("PCA")
    page.goto("/admin")
    admin.press("Let rows leave")


def test_names_and_values_stay_text(admin, tmp_path):
    markup = "<img src=x onerror=alert(1)>"
    rows = "".join(f"{i},{['</svg><script>alert(1)</script>', markup][i % 2]},{i % 7}\n" for i in range(60))
    (file := tmp_path / f"{markup}.csv").write_text(f"price,{markup},<b>x\n{rows}")
    admin.page.goto("/data")
    admin.page.get_by_label("File", exact=True).set_input_files(file)
    admin.press("Upload")
    admin.choose("Target", "price")
    for step in (lambda: None, admin.run, lambda: admin.page.goto("/jobs"), lambda: admin.page.goto("/data")):
        step()
        expect(admin.page.locator("main")).to_contain_text(markup)
        expect(admin.page.locator("main :is(img, script, b)")).to_have_count(0)
    admin.look("data")


def test_a_token_is_shown_once(admin):
    admin.press("maria", "link")
    admin.fill(What_the_token_is_for="laptop")
    admin.press("Create token")
    api = admin.service.api(admin.page.locator("#token").inner_text())
    assert api.name == "maria"
    admin.look("account")
    admin.press("Revoke laptop")
    expect(admin.page.locator("#token")).to_have_count(0)
    api.refusal(401, "GET", "/me")
    admin.press("REST API", "link")
    admin.look("reference")
