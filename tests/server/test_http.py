import csv
import io
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx

from flawline.datasets.read import read_dataset


def test_an_upload_gets_the_command_lines_answer_and_is_stored(station, cli, plate_file, files, tmp_path):
    server = station()
    answer = server.inspect(files[1], part_id="=A1").json()
    (line,) = cli("inspect", plate_file, files[1], "--json").lines
    assert {key: answer[key] for key in line} | {"ms": 0} == line | {"ms": 0, "image": "pierced.png"}
    assert server.get(f"/api/results/{answer['id']}").json() == answer and len(answer["model_hash"]) == 16
    assert server.inspect(tmp_path / "station.toml").json()["verdict"] == "error"
    assert [
        server.get(path).status_code for path in ("/api/results/9", "/api/results/x", "/ready", "/openapi.json")
    ] == [
        404,
        422,
        200,
        200,
    ]
    assert [result["id"] for result in server.results(label="missing material", verdict="ng", part_id="=A1")] == [1]
    rows = list(csv.DictReader(io.StringIO(server.get("/api/results.csv").content.decode("utf-8-sig"))))
    assert [(row["part_id"], row["verdict"]) for row in rows] == [("'=A1", "ng"), ("", "error")]
    assert 'flawline_parts_total{verdict="ng"} 1.0' in server.get("/metrics").text
    assert (
        "cannot be opened"
        in cli("serve", plate_file, "--data-dir", tmp_path / "flawline-data", "--port", server.base_url.port + 1).err
    )


def test_other_sites_and_oversized_uploads_are_refused(station, files):
    server = station("upload_mb = 0.01")
    for headers in ({"host": "evil.example"}, {"origin": "http://evil.example"}, {"origin": "null"}):
        assert server.post("/api/recipe/back", headers=headers).status_code == 403
    assert server.inspect(files[0]).status_code == 413
    unsized = server.post(
        "/api/inspect",
        content=iter([b"--x\r\n\r\n" + bytes(20_000)]),
        headers={"content-type": "multipart/form-data; boundary=x"},
    )
    assert unsized.status_code == 413 and server.results() == []


def test_every_answered_result_outlives_a_kill(station, files):
    server, answers = station(), []

    def send(client):
        with suppress(httpx.TransportError):
            while True:
                answers.append(server.inspect(files[client % 2], part_id=f"{client}-{len(answers)}").json())

    for wanted in (30, 60):
        with ThreadPoolExecutor(4) as pool:
            sending = pool.map(send, range(4))
            server.wait_for(lambda: len(answers) > wanted)  # noqa: B023
            server.kill()
            list(sending)
        server.start()
    assert all(server.get(f"/api/results/{answer['id']}").json() == answer for answer in answers)
    assert all(answer["verdict"] == ("ok", "ng")[int(answer["part_id"][0]) % 2] for answer in answers)


def test_the_budget_spares_corrected_images_and_corrections_export_as_a_data_set(station, files, tmp_path):
    server = station(f"ok_images = 1\nimage_budget_mb = {5.5 * files[0].stat().st_size / 1e6}")
    box = {"label": "pit", "box": [1, 2, 30, 40]}
    for correction in ({"verdict": "ng", "defects": [box]}, {"verdict": "ok"}, {"verdict": "ng"}):
        assert server.put(
            f"/api/results/{server.inspect(files[0]).json()['id']}/correction", json=correction
        ).is_success
    for file in (files[0], files[0], *[files[1]] * 4):
        server.inspect(file)
    server.wait_for(
        lambda: sorted(int(path.stem) for path in tmp_path.glob("flawline-data/images/*/*.png")) == [1, 2, 3, 8, 9]
    )
    assert server.put("/api/results/4/correction", json={"verdict": "ng"}).status_code == 422
    zipfile.ZipFile(io.BytesIO(server.get("/api/corrections.zip").content)).extractall(tmp_path / "set")
    samples = read_dataset(tmp_path / "set").samples
    assert [(s.status, s.defects.boxes.tolist()) for s in samples] == [
        ("defective", [box["box"]]),
        ("good", []),
        ("defective", []),
    ]


def test_a_change_is_recorded_outlasts_a_restart_and_leaves_the_users_file_alone(station, plate_file, files, tmp_path):
    shutil.copy(plate_file, tmp_path / "m.flaw")
    (recipe := tmp_path / "r.toml").write_text("models = ['m.flaw']")
    server = station(model=recipe)
    assert server.patch("/api/recipe", json={"limit": [{"class": "nonsense", "max_count": 1}]}).status_code == 422
    assert server.patch("/api/recipe", json={"limit": [{"max_length_px": 10}]}).is_success
    server.stop()
    server.start()
    assert server.inspect(files[1]).json()["verdict"] == "ok" and recipe.read_text() == "models = ['m.flaw']"
    changes = server.get("/api/changes").json()
    assert [change["what"] for change in changes] == ["start", "changed", "start"] and "max_length_px" in changes[1][
        "text"
    ]
