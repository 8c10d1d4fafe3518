import subprocess
import sys

from hypothesis import settings


def test_no_request_that_the_schema_suggests_breaks_the_station(station, files, tmp_path):
    server = station()
    server.inspect(files[1])
    words = ["run", f"{server.base_url}/openapi.json", "--checks", "not_a_server_error", "--generation-deterministic"]
    words += ["--phases", "coverage,fuzzing", "--max-examples", str(settings().max_examples // 8), "--no-color"]
    done = subprocess.run(
        [sys.executable, "-m", "schemathesis.cli", *words], capture_output=True, text=True, cwd=tmp_path
    )
    assert done.returncode == 0, done.stdout[-4000:]
    assert server.get("/ready").is_success and server.inspect(files[1]).json()["verdict"] != "error"
