import csv
import json
from copy import replace

import pytest
from playwright.sync_api import expect

import flawline
from flawline.core.decide import decide
from flawline.core.defects import Defects
from flawline.core.rules import Rules
from flawline.reports.lot import reporting

MARKUP = "<img src=x onerror=alert(1)>$\\frac$ 划痕"


def opened(page, path):
    page.goto(path.as_uri())
    page.evaluate("document.querySelectorAll('img').forEach(image => image.loading = 'eager')")
    page.wait_for_function("[...document.images].every(image => image.complete)")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    return page


def test_the_gallery_filters_by_verdict_and_class(cli, page, plate_file, plate_lot):
    (plate_lot / "2.png").rename(plate_lot / "<b onmouseover=alert(1)>&.png")
    for _ in range(2):
        assert (
            "1 ok, 1 ng, 1 error"
            in cli("inspect", plate_file, plate_lot, "--report", plate_lot / "report", "--stages").err
        )
    opened(page, plate_lot / "report/index.html")
    expect(page.locator("#yield")).to_have_text("33.3%")
    page.select_option("#verdict", "error")
    expect(page.locator("#gallery figure")).to_contain_text(["is cut off"])
    page.select_option("#verdict", "")
    page.select_option("#class", "extra material")
    expect(page.locator("#gallery span")).to_have_text([" lot/<b onmouseover=alert(1)>&.png"])
    expect(page.locator("#gallery img")).to_have_count(2)
    expect(opened(page, plate_lot / "report/stages.html").locator("img")).to_have_count(12)


def test_names_stay_text_in_the_page_the_charts_and_the_table(page, tmp_path):
    result = replace(
        decide(Defects([(0, 0, 9, 9)] * 2, [MARKUP, "=1+1"]), (), Rules()), image="@SUM(A1)</script>", size=(20, 20)
    )
    assert list(reporting([result], tmp_path, MARKUP)) == [result]
    expect(opened(page, tmp_path / "index.html").locator("#class option")).to_have_text(["all", MARKUP, "=1+1"])
    with (tmp_path / "results.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [(row["image"], row["label"]) for row in csv.DictReader(file)] == [
            ("'@SUM(A1)</script>", cell) for cell in (MARKUP, "'=1+1")
        ]


def test_evaluate_shows_every_miss_and_false_alarm(cli, page, detector_file, ceramic, tmp_path):
    labels = json.loads(ceramic[1].read_text())
    labels["categories"][0]["name"] = MARKUP
    (tmp_path / "labels.json").write_text(json.dumps(labels))
    words = tmp_path / "labels.json", "--images", ceramic[1].parent, "--report", tmp_path / "report", "--json"
    (figures,) = cli("evaluate", detector_file, *words).lines
    wrong = sum(
        scored["truths"] + scored["found"] - 2 * round(scored["recall"] * scored["truths"])
        for scored in figures["classes"].values()
    )
    opened(page, tmp_path / "report/index.html")
    expect(page.locator('[style*="146px"] img')).to_have_count(wrong)
    expect(page.locator("#confusion")).to_contain_text(MARKUP)
    assert wrong > 0


@pytest.mark.parametrize(("command", "charts"), [("check", 3), ("train", 4)])
def test_check_and_train_show_charts_and_a_sheet_for_each_class(cli, page, ceramic, tmp_path, command, charts):
    more = ("-o", tmp_path / "m.flaw", "--steps", 20, "--weights", "random") if command == "train" else ()
    assert cli(command, ceramic[1], "--report", tmp_path, *more).status == 0
    expect(opened(page, tmp_path / "index.html").locator("img")).to_have_count(charts + 6)


def test_a_result_shows_itself_in_a_notebook(plate_file, plate_lot):
    assert flawline.load(plate_file).inspect(plate_lot / "2.png")._repr_png_().startswith(b"\x89PNG")
