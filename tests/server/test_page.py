import os
import shutil

from playwright.sync_api import expect

expect.set_options(timeout=60_000)


def drag(page, board, x0, y0, x1, y1):
    """Drag between two points that are given as shares of a board's picture."""
    image = page.locator(f"{board} img")
    expect(image).not_to_have_js_property("naturalWidth", 0)
    frame = image.bounding_box()
    page.mouse.move(frame["x"] + x0 * frame["width"], frame["y"] + y0 * frame["height"])
    page.mouse.down()
    page.mouse.move(frame["x"] + x1 * frame["width"], frame["y"] + y1 * frame["height"], steps=3)
    page.mouse.up()


def look(page, name):
    if folder := os.environ.get("FLAWLINE_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png")


def test_signing_in_the_live_view_and_losing_the_station(station, page, files):
    server = station("token = 'sixteen-characters'")
    assert server.inspect(files[0]).status_code == 401
    page.goto(str(server.base_url))
    page.fill("#token", "sixteen-characters")
    page.click("#login button")
    expect(page.locator("#verdict")).to_have_text("WAITING")
    for file, verdict in zip(files, ("OK", "NG"), strict=False):
        page.set_input_files("#upload", file)
        expect(page.locator("#verdict")).to_have_text(verdict)
    expect(page.locator("#yield")).to_have_text("50.0%")
    expect(page.locator("#pareto")).to_have_text("missing material: 1")
    expect(page.locator("#live-image")).to_have_js_property("naturalWidth", 640)
    server.stop()
    expect(page.locator("#verdict")).to_have_text("OFFLINE")


def test_history_filters_zooms_and_takes_corrections(station, page, files):
    server = station()
    server.inspect(files[1], part_id="<img src=x onerror=alert(1)>")
    for _ in range(26):
        server.inspect(files[0])
    page.goto(f"{server.base_url}/#history")
    page.click("#older")
    expect(page.locator("#cards button")).to_have_count(27)
    look(page, "history")
    page.select_option("#filter-label", "missing material")
    expect(page.locator("#cards button")).to_have_count(1)
    page.get_by_text("<img src=x onerror=alert(1)>").click()
    drag(page, "#detail-board", 330 / 640, 0.5, 330 / 640, 0.5)
    page.fill("#zoom", "2")
    page.fill("#new-label", "scratch")
    drag(page, "#detail-board", 0.1, 0.1, 0.2, 0.2)
    look(page, "detail")
    page.click("#mark-ng")
    expect(page.locator("#cards")).to_contain_text("corrected to ng")
    assert server.get("/api/results/1").json()["correction"]["defects"] == [
        {"label": "scratch", "box": [64, 48, 128, 96]}
    ]
    page.click("#cards button")
    page.click("#mark-ok")
    expect(page.locator("#cards")).to_contain_text("corrected to ok")
    with page.expect_download() as download:
        page.get_by_text("Corrections as a data set").click()
    assert download.value.suggested_filename == "corrections.zip"


def test_limits_are_tried_before_they_hold_zones_are_drawn_and_both_are_undone(station, page, files):
    server = station()

    def verdict():
        return server.inspect(files[1]).json()["verdict"]

    assert verdict() == "ng"
    page.goto(f"{server.base_url}/#recipe")
    expect(page.locator("#min-score")).to_have_value("0.5")
    page.fill("#limit-length", "10")
    page.click("#add-limit")
    page.click("#try")
    expect(page.locator("#trial")).to_contain_text("1 rejected would pass")
    assert verdict() == "ng"
    page.click("#limits button")
    drag(page, "#zone-board", 0.4, 0.4, 0.6, 0.6)
    page.click("#try")
    expect(page.locator("#trial")).to_contain_text("Of 2 stored results, 2 rejected would pass")
    look(page, "recipe")
    for button, change, outcome in (("#apply", "changed", "ok"), ("#back", "back", "ng")):
        page.click(button)
        expect(page.locator("#changes li").first).to_contain_text(change)
        assert verdict() == outcome


def test_a_new_part_is_taught_from_an_upload_and_a_capture_and_switched_to(station, page, files):
    server = station()
    assert server.inspect(files[2]).json()["verdict"] == "ng"
    page.goto(f"{server.base_url}/#teach")
    page.set_input_files("#teach-files", files[2])
    drag(page, "#roi-board", 0.25, 0.15, 0.8, 0.85)
    page.click("#capture")
    expect(page.locator("#teach-count")).to_contain_text("2 good images")
    page.fill("#teach-name", "<b>back</b>")
    page.click("#teach-now")
    page.click("#use-taught")
    expect(page.locator("#state")).to_have_text("<b>back</b> · ready")
    expect(page.locator("#teach-messages")).to_contain_text(
        "from 2 of 2 images. The model compares all of the marked region"
    )
    look(page, "teach")
    assert server.inspect(files[2]).json()["verdict"] == "ok"
    page.click("nav >> text=Recipe")
    expect(page.locator("#recipes")).to_have_value("2")
    page.select_option("#recipes", "1")
    page.click("#switch")
    expect(page.locator("#state")).to_have_text("plate · ready")


def test_the_demo_runs_a_conveyor(station, page, tmp_path):
    server = station(words=["demo", tmp_path / "demo", "--serve"])
    page.goto(str(server.base_url))
    expect(page.locator("#verdict")).to_have_text("NG")
    assert server.results()[0]["source"] == "conveyor"


def test_a_green_verdict_goes_when_the_next_file_is_refused(station, page, files, tmp_path):
    server = station("upload_mb = 0.6")
    (tmp_path / "large.png").write_bytes(bytes(700_000))
    page.goto(str(server.base_url))
    page.set_input_files("#upload", files[0])
    expect(page.locator("#verdict")).to_have_text("OK")
    page.set_input_files("#upload", tmp_path / "large.png")
    expect(page.locator("#verdict")).to_have_text("ERROR")
    for _ in range(3):
        with page.expect_request_finished(lambda request: request.url.endswith("/api/status")):
            assert page.inner_text("#verdict") == "ERROR" and page.is_hidden("#live-image")
    expect(page.locator("#reasons")).to_contain_text("Not inspected")
    server.inspect(files[0])
    expect(page.locator("#verdict")).to_have_text("OK")
    expect(page.locator("#live-image")).to_be_visible()
    assert server.inspect(tmp_path / "large.png").status_code == 413  # Now from a client other than the page.
    expect(page.locator("#reasons")).to_have_text("Not inspected: the request is over the limit of 0.6 MB")
    assert page.inner_text("#verdict") == "ERROR" and page.is_hidden("#live-image")
    server.inspect(files[0])
    expect(page.locator("#verdict")).to_have_text("OK")


def test_a_draft_lands_only_on_the_recipe_that_it_was_made_for(station, page, files, plate_file, tmp_path):
    shutil.copy(plate_file, tmp_path / "other.flaw")
    server = station("recipes = ['other.flaw']")
    page.goto(f"{server.base_url}/#recipe")
    expect(page.locator("#drafted-for")).to_have_text("of recipe 1, plate")
    page.fill("#limit-length", "10")
    page.click("#add-limit")
    server.put("/api/recipe", json={"number": 2})
    page.click("#apply")
    expect(page.locator("#message")).to_contain_text("recipe 2, other, is in force now. Nothing was changed.")
    assert server.inspect(files[1]).json()["verdict"] == "ng"
    server.put("/api/recipe", json={"number": 1})
    page.click("#apply")
    expect(page.locator("#changes li").first).to_contain_text("recipe 1, changed")
    assert server.inspect(files[1]).json()["verdict"] == "ok"
