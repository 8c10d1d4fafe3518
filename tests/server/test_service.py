"""The station as a whole process: on Windows, with stalled clients, and what it leaves in its log."""

import os
import signal
import socket
import sys

import pytest

AS_ON_WINDOWS = """
import mimetypes, signal
signal.SIGBREAK = signal.SIGUSR1
for suffix in (".js", ".css", ".html"):
    mimetypes.add_type("text/plain", suffix)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="SIGUSR1 stands in for SIGBREAK")
def test_the_page_has_its_types_whatever_the_registry_says_and_sigbreak_stops_cleanly(station, files, tmp_path):
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text(AS_ON_WINDOWS)
    search_path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    server = station(env=os.environ | {"PYTHONPATH": search_path})
    for path, kind in {"/": "html", "/main.js": "javascript", "/style.css": "css"}.items():
        assert server.get(path).headers["content-type"] == f"text/{kind}; charset=utf-8"
    server.inspect(files[1])
    server.process.send_signal(signal.SIGUSR1)
    server.process.communicate(timeout=60)
    assert server.process.returncode == 0 and (tmp_path / "flawline-data/images/0/1.png").exists()
    assert (tmp_path / "flawline-data/station.log").read_text().endswith("INFO the station has stopped\n")


def test_a_stalled_upload_frees_its_place_and_refusals_and_corrections_are_logged(station, files, tmp_path):
    server = station("timeout_seconds = 3\nqueue = 1")
    with socket.create_connection(("127.0.0.1", server.base_url.port), timeout=60) as stalled:
        stalled.sendall(
            b"POST /api/inspect HTTP/1.1\r\nHost: localhost\r\nContent-Length: 50000\r\n"
            b"Content-Type: multipart/form-data; boundary=x\r\n\r\n--x\r\n"
        )
        with stalled.makefile("rb") as reply:
            assert reply.read().startswith(b"HTTP/1.1 408")
    number = server.wait_for(lambda: (answer := server.inspect(files[0]).json()).get("size") and answer["id"])
    defect = {"label": "pit\nforged", "box": [1, 2, 3, 4]}
    assert server.put(f"/api/results/{number}/correction", json={"verdict": "ng", "defects": [defect]}).is_success
    assert server.put(f"/api/results/{number}/correction", json={"verdict": "?"}).status_code == 422
    assert server.post("/x%0Aforged", headers={"origin": "null"}).status_code == 403
    assert server.get("/favicon.png").status_code == 404
    server.stop()
    log = (tmp_path / "flawline-data/station.log").read_text()
    for entry in (
        'WARNING refused with 408 for 127.0.0.1: POST /api/inspect {"detail":"the request stalled',
        rf"INFO result {number} was corrected from ok to ng, with defects ['pit\nforged']",
        f"WARNING refused with 422 for 127.0.0.1: PUT /api/results/{number}/correction",
        r"WARNING refused with 403 for 127.0.0.1: POST /x\nforged",
    ):
        assert log.count(entry) == 1
    assert "\nforged" not in log and "favicon" not in log
