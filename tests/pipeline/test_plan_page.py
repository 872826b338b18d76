"""A plan's page, in Chromium."""

import runpy

import numpy as np
import pytest
from prerequisites import need_module, need_program

import anfray as af
from anfray.vm.teams import timeline


@pytest.fixture(scope="module")
def tab():
    with need_module("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=need_program("chromium")).new_page()


@pytest.fixture
def show(tab, tmp_path):
    """Opens a page, which must ask for no other file and log no error."""
    requests, complaints = [], []
    tab.on("request", lambda request: requests.append(request.url))
    for event in ("console", "pageerror", "dialog"):
        tab.on(event, lambda complaint: complaints.append(complaint))

    def show(html):
        (tmp_path / "plan.html").write_bytes(html.encode())
        tab.set_viewport_size({"width": 1280, "height": 720})
        tab.goto((tmp_path / "plan.html").as_uri())
        return tab

    yield show
    assert len(requests) == 1 and not complaints


def rows(page, section):
    return [row.split("\t") for row in page.locator(f"#{section} tr[data-segments]").all_inner_texts()]


def split(top, bottom, x, steps):
    for _ in range(steps):
        with af.on("GPU"):
            upper = top @ x
        with af.on("Ascend"):
            lower = np.cumsum(bottom @ x)
        x = np.concatenate((upper, lower))
    with af.on("GPU"):
        while x.max() > 1:
            x = x / 2
    return x


def line(offset):
    return f"test_plan_page.py:{split.__code__.co_firstlineno + offset}"


def html_of_split():
    half = np.ones((2, 4), np.float32)
    return af.jit(split).explain(half, half.copy(), np.ones(4, np.float32), 3).html


@pytest.fixture
def page(show, monkeypatch):
    """The first loop stays with the VM, as it would if its arrays were large."""
    monkeypatch.setattr(timeline, "_LARGEST_TRANSFER", 0)
    return show(html_of_split())


def test_what_a_loop_sunk_on_several_devices_moves_is_listed_and_drawn(show):
    page = show(html_of_split())
    assert [line(6), "GPU:0", "CPU:0", "float32[2]", "8", "every trip"] in rows(page, "transfers")
    assert len(rows(page, "transfers")) == 5 and page.locator(".link.moves.backwards").count() == 2
    assert page.locator(".segment", has_text="sunk").count() == 4


def test_each_line_has_the_colour_of_its_device(page):
    def colour(locator, attribute="backgroundColor"):
        return locator.evaluate("(element, attribute) => getComputedStyle(element)[attribute]", attribute)

    gpu, cpu, other_gpu, unplaced = (
        colour(page.locator("#source tr", has_text=text)) for text in ("upper = ", "concatenate", "x / 2", "def split")
    )
    assert gpu == other_gpu == colour(page.locator(".lane", has_text="GPU:0").locator("rect"), "fill")
    assert len({gpu, cpu, unplaced}) == 3
    assert "sunk on GPU:0" in page.locator("#source tr", has_text="while x.max()").inner_text()


def test_transfers_and_what_did_not_sink_are_listed_with_their_lines(page):
    assert sorted(rows(page, "transfers")) == [
        [line(3), "CPU:0", "GPU:0", "float32[4]", "16", "every trip"],
        [line(5), "Ascend:0", "CPU:0", "float32[2]", "8", "every trip"],
        [line(5), "CPU:0", "Ascend:0", "float32[4]", "16", "every trip"],
        [line(6), "GPU:0", "CPU:0", "float32[2]", "8", "every trip"],
        [line(8), "CPU:0", "GPU:0", "float32[4]", "16", "once"],
    ]
    assert [line(5), "caller", "Ascend:0", "float32[2, 4]", "32", "once"] in rows(page, "arguments")
    unsunk, placement = (page.locator(section).inner_text() for section in ("#unsunk", "#placement"))
    assert line(1) in unsunk and "it spans Ascend:0, CPU:0, GPU:0" in unsunk
    assert line(5) in placement and "has no cumsum" in placement


def test_graph_has_a_box_for_each_segment_and_the_loop_around_its_own(page):
    def inside(inner, outer):
        return all(
            0 <= inner[at] - outer[at] <= outer[size] - inner[size] for at, size in (("x", "width"), ("y", "height"))
        )

    boxes = {box.text_content(): box.locator("rect").bounding_box() for box in page.locator(".segment").all()}
    assert len({(box["x"], box["y"]) for box in boxes.values()}) == 4
    loop = page.locator(".region rect").bounding_box()
    assert all(inside(box, loop) != ("sunk" in text) for text, box in boxes.items())
    gpu = page.locator(".lane", has_text="GPU:0").locator("rect").bounding_box()
    assert all(inside(box, gpu) == ("on GPU:0" in text) for text, box in boxes.items())
    assert page.locator(".link.moves.backwards").count() == 2


def test_segment_lights_its_lines_and_leads_to_them(page):
    page.locator(".segment", has_text="sunk").hover()
    assert [text.strip() for text in page.locator("#source .lit code").all_inner_texts()] == [
        "while x.max() > 1:",
        "x = x / 2",
    ]
    page.locator(".segment", has_text="sunk").click()
    assert "while x.max()" in page.locator(":target").inner_text()
    assert page.evaluate(
        "[...document.querySelectorAll('a')].every(a => document.querySelector(a.getAttribute('href')))"
    )
    page.set_viewport_size({"width": 400, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_users_text_stays_text(show, tmp_path):
    markup = '</code></title></script><b id="made">&amp; --> ]]>'
    path = tmp_path / '"><b id=made>é\udcff.py'
    path.write_text(
        f"import anfray as af\ndef f(x):\n    with af.on('GPU'):\n        y = -x  # {markup}\n    return y + x\n"
    )
    page = show(af.jit(runpy.run_path(path)["f"]).explain(np.ones(2))._page(markup))
    assert page.locator("#made, b").count() == 0
    assert page.locator("h1").inner_text() == markup and page.title().startswith(markup)
    assert f"# {markup}" in page.locator("#source").inner_text()
    assert rows(page, "transfers")[0][0] == '"><b id=made>é?.py:5'


def test_program_with_no_work(show):
    assert "0 segments" in show(af.jit(lambda: 1).explain().html).locator("header").inner_text()
