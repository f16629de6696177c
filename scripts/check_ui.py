"""Follows the links that `deepkac ui` prints in Chromium, and checks what they show.

    python scripts/check_ui.py [FOLDER]

It needs `playwright`, and `chromium` on the PATH. It makes a project with runs of every kind, moves it, and
looks at it in windows of two widths. FOLDER keeps the project and the screenshots for another time.
"""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Error, Locator, Page, expect, sync_playwright

from deepkac.pipeline.cli import main as deepkac
from deepkac.pipeline.folder import RunFolder
from deepkac.pipeline.tracking.tracker import Tracker

DEEPKAC = [sys.executable, "-m", "deepkac"]
QUICK = "effort=quick progress=false trainer.checkpoint_seconds=0.2"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
STUDY = """
import deepkac as dk


def exact(dim):
    '''Its error is tiny.'''
    return dk.Benchmark(
        process=dk.Brownian(), driver=lambda t, x, y, z: 0 * y, terminal=lambda x: 1 + 1e-6 * x.mean(-1),
        x0=[0.0] * dim, horizon=1.0, reference=dk.Reference(value=1.0000008),
    )
"""


def run(words: str, status: int = 0) -> None:
    try:
        deepkac(words.split())
        ended = 0
    except SystemExit as stop:
        ended = stop.code
    assert ended == status, words


def stop(words: str, folder: str) -> None:
    """Send a run SIGTERM once it has trained a little."""

    def watch() -> None:
        while not list(Path(folder).glob("checkpoints/call*.pt")):
            time.sleep(0.02)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
    run(words, 128 + signal.SIGTERM)


def build(project: Path) -> None:
    """Finished, resumed, running, stopped and failed runs; whole, partly failed and stopped sweeps; fits."""
    first = project.with_name("before_the_move")
    first.mkdir(parents=True)
    os.chdir(first)
    (first / "study.py").write_text(STUDY)
    subprocess.run(["git", "init", "-q"], check=True)
    subprocess.run(["git", "add", "study.py"], check=True)
    author = ["-c", "user.name=check", "-c", "user.email=check@example.invalid"]
    subprocess.run(["git", *author, "commit", "-qm", "Begin"], check=True)
    (first / "study.py").write_text(f"{STUDY}\n# changed\n")

    run(f"-m pde.dim=2 solver=fixed_point,deep_bsde seed=0,1 solver.steps=10 {QUICK}")
    run("-m task=estimate sde=linear seed=0,1 progress=false")
    run(f"pde.dim=3 pde._target_=study.exact solver.steps=4 {QUICK}")
    run(f"-m pde.dim=4 solver=deep_bsde solver.steps=40 optimizer.learning_rate=1e-2,1e30 {QUICK}", 1)
    stop(f"pde.dim=5 solver.steps=20 {QUICK} hydra.run.dir=resumed", "resumed")
    long = f"solver.steps=5000 {QUICK}"
    stop(f"pde.dim=6 {long} hydra.run.dir=running", "running")
    Tracker(RunFolder.open(Path("running"))).start()
    stop(f"-m pde.dim=7 seed=2,3 {long} hydra.sweep.dir=halted", "halted/0")
    first.rename(project)
    run("resume resumed")
    stop(f"pde.dim=8 {long} hydra.run.dir=stopped", "stopped")


@contextmanager
def interface(project: Path) -> Iterator[dict[str, str]]:
    """The links, by name, as soon as they are printed."""
    with socket.create_server(("127.0.0.1", 0)) as taken:
        words = [*DEEPKAC, "ui", "--port", str(taken.getsockname()[1])]
        refused = subprocess.run(words, cwd=project, capture_output=True, text=True, check=False)
    assert (refused.stdout, refused.stderr.count("\n"), "--port" in refused.stderr) == ("", 1, True), refused
    with subprocess.Popen(words, cwd=project, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            links = {}
            for line in server.stdout:
                links |= dict(re.findall(r"^(.+?)  +(http://\S+)", line))
                if "Ctrl-C" in line:
                    break
            socket.create_connection(("127.0.0.1", int(words[-1]))).close()
            yield links
        finally:
            server.terminate()


class Visit:
    """One new browser profile's look at the interface."""

    def __init__(self, page: Page, links: dict[str, str], screenshots: Path) -> None:
        self.page, self.links, self.screenshots = page, links, screenshots
        self.follow("runs")
        page.get_by_role("button", name="Close", exact=True).last.click()  # MLflow's assistant

    def follow(self, link: str) -> None:
        self.page.goto("about:blank")
        self.page.goto(self.links[link])
        expect(self.page.locator(".ag-row").first).to_be_visible()

    def run_link(self, name: str) -> Locator:
        return self.page.get_by_role("link", name=name).first

    def open_run(self, name: str, link: str = "runs") -> None:
        self.follow(link)
        self.run_link(name).click()
        expect(self.page.get_by_text("About this run")).to_be_visible()

    def text(self, text: str | re.Pattern[str]) -> Locator:
        return self.page.get_by_text(text).first

    def capture(self, name: str) -> None:
        self.page.screenshot(path=self.screenshots / f"{name}.png")

    def check_a_tiny_error_shows_its_exponent(self) -> None:
        self.follow("runs")
        cell = self.page.locator(".ag-cell", has_text=re.compile(r"^\d\.\d+e-7$")).first
        expect(cell).to_be_in_viewport(ratio=0.99)
        assert cell.evaluate("cell => cell.scrollWidth <= cell.clientWidth")

    def check_a_sweep_says_what_its_spread_is(self) -> None:
        self.open_run("sweep seed=0,1")
        table = self.page.locator("pre").first
        for text in ("(sd ", "standard deviation between seeds", "estimate/sigma held", " of 2"):
            expect(table).to_contain_text(text)
        expect(table).not_to_contain_text("±")

    def check_two_solvers_differ_in_their_settings(self) -> None:
        self.follow("error curves")
        for solver in ("fixed_point", "deep_bsde"):
            row = self.page.locator(".ag-row", has_text=f"solver={solver} seed=0").first
            row.locator(".ag-selection-checkbox input").check()
        self.page.get_by_role("button", name="Compare", exact=True).click()
        for key, values in {
            "optimizer.name": ("soap", "adam"),
            "optimizer.learning_rate": ("0.01",),
            "network.name": ("structured", "merged_residual"),
            "solver.steps": ("10",),
        }.items():
            for value in values:
                expect(self.page.locator("tr", has_text=key).first).to_contain_text(value)

    def check_what_was_stopped_says_how_to_continue(self) -> None:
        for name, folder in (("hjb fixed_point pde.dim=8", "stopped"), ("sweep seed=2,3", "halted")):
            self.open_run(f"[stopped] {name}")
            expect(self.page.locator("pre").first).to_contain_text(
                re.compile(rf" resume [\s\S]*{folder}\s*$")
            )
            expect(self.page.locator("pre").first).to_be_in_viewport()

    def check_running_and_resumed_runs_are_not_called_stopped(self) -> None:
        for dim, status in ((5, "Finished"), (6, "Running")):
            self.open_run(f"hjb fixed_point pde.dim={dim}")
            expect(self.page.get_by_text(status, exact=True)).to_be_in_viewport()
            expect(self.page.get_by_text(re.compile(r"\[stopped\]|To continue"))).to_have_count(0)

    def check_the_breadcrumb_leads_to_the_runs(self) -> None:
        self.open_run("pde.dim=3")
        self.page.get_by_test_id("experiment-observatory-link-runs").click()
        expect(self.page).to_have_url(re.compile(r"/experiments/\d+/runs(\?|$)"))
        expect(self.run_link("sweep seed=0,1")).to_be_visible()

    def check_the_curves_are_those_of_sweeps_too(self) -> None:
        self.follow("error curves")
        chart = self.page.get_by_test_id("experiment-view-compare-runs-card").first
        expect(chart.locator(".scatterlayer .trace path.js-line").nth(4)).to_be_attached()
        for name in ("solver=deep_bsde seed=1 pde.dim=2", "[stopped] hjb fixed_point pde.dim=8"):
            expect(chart).to_contain_text(f"{name} (error/u)")
        expect(chart).to_contain_text("seconds")

    def check_fits_have_estimates_intervals_and_errors(self) -> None:
        self.follow("fits")
        for kind in ("estimate", "lower", "upper", "error"):
            column = f'[col-id="metrics.`{kind}/theta`"]'
            self.page.locator(f".ag-cell{column}").first.scroll_into_view_if_needed()
            expect(self.page.locator(f".ag-cell{column}").first).to_have_text(re.compile(r"\d\.\d"))

    def check_status_commit_and_tags_are_in_sight(self) -> None:
        for name in ("[failed] sweep", "sweep solver=fixed_point"):
            self.open_run(name)
            expect(self.page.get_by_text(re.compile(r"^Parameters \([1-9]"))).to_be_visible()
            self._expect_the_details_in_sight()
        self.open_run("[failed] sweep")
        self.run_link("[failed] optimizer").click()
        expect(self.text("Training diverged")).to_be_visible()
        self._expect_the_details_in_sight()

    def _expect_the_details_in_sight(self) -> None:
        for text in (re.compile("^(Failed|Finished)$"), "with uncommitted changes"):
            expect(self.text(text)).to_be_in_viewport(ratio=0.99)

    def check_errors_come_first(self) -> None:
        self.open_run("pde.dim=5")
        self.page.get_by_role("tab", name="Model metrics").click()
        expect(self.page.get_by_test_id("experiment-view-compare-runs-section-header").first).to_contain_text(
            "Errors"
        )
        expect(self.page.locator(".scatterlayer path.js-line").first).to_be_attached()

    def check_artifacts_have_moved_with_the_folder(self) -> None:
        self.open_run("pde.dim=3")
        self.page.get_by_role("tab", name="Artifacts").click()
        self.text("result.json").click()
        expect(self.text("driverless_value")).to_be_visible()

    def check_the_view_lasts_once_it_is_kept(self) -> None:
        """MLflow applies a saved view only to an address without a filter, and then adds one to it."""
        self.follow("runs")
        self.page.get_by_role("button", name="Override saved view").click()
        self.run_link("pde.dim=3").click()
        expect(self.text("About this run")).to_be_visible()
        for step in (self.page.go_back, self.page.reload):
            step()
            expect(self.page.locator(".ag-header-cell", has_text="error/u")).to_be_visible()
        self.page.goto(f"{self.page.url}&compareRunsMode=CHART")
        expect(self.page.locator(".js-plotly-plot .xtitle").first).to_have_text("seconds")
        assert self.page.locator(".js-plotly-plot").first.evaluate("plot => plot.layout.yaxis.type") == "log"


def look(links: dict[str, str], screenshots: Path) -> int:
    """Returns the number of checks that failed."""
    failures, server = 0, links["runs"].partition("#")[0]
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        for width in (1280, 1920):
            profile = browser.new_context(viewport={"width": width, "height": 900})
            profile.route(lambda url: not url.startswith(server), lambda route: route.abort())
            visit = Visit(profile.new_page(), links, screenshots / str(width))
            for name in [name for name in vars(Visit) if name.startswith("check_")]:
                try:
                    getattr(visit, name)()
                    print(f"ok      {width} {name}", flush=True)
                except (AssertionError, Error) as error:
                    print(f"FAILED  {width} {name}: {str(error)[:600]}", flush=True)
                    failures += 1
                visit.capture(name.removeprefix("check_"))
            profile.close()
    return failures


def main() -> None:
    if not shutil.which("chromium"):
        sys.exit("There is no chromium on the PATH. Install it.")
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(sys.argv[1] if sys.argv[1:] else scratch).resolve()
        if not (folder / "project").exists():
            build(folder / "project")
        with interface(folder / "project") as links:
            sys.exit(bool(look(links, folder / "screenshots")))


if __name__ == "__main__":
    main()
