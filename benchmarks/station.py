"""The station on loopback: the time it adds, kills under load, a soak, and history with a million records."""

import sqlite3
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import cv2
import httpx
import numpy as np
import psutil
from common import arguments, free_port, least_ms, station
from pymodbus.client import ModbusTcpClient

import flawline
from flawline.samples.metal import render_bracket

WARM_UP = 10
"""The first this many parts load libraries and fill caches, and are not counted."""


def parts(work, shrink=1):
    """Teach a model, and return a good and a bad part."""
    random = np.random.default_rng(0)
    images = [render_bracket(random, flaw, 90).image for flaw in [None] * 11 + ["dent"]]
    images = [cv2.resize(image, None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA) for image in images]
    flawline.teach(images[:10], method="aligned").save(work / "m.flaw")
    return images[10:]


def encoded(image):
    return cv2.imencode(".png", image)[1].tobytes()


def send(client, content, part_id=""):
    return client.post("/api/inspect", files={"image": ("a.png", content)}, data={"part_id": part_id}).json()


def show(name, added):
    print(
        f"{name}: adds {np.median(added[WARM_UP:]):.1f} ms at the median",
        f"and {np.percentile(added[WARM_UP:], 99):.1f} at the 99th percentile",
        flush=True,
    )


def latency(work):
    """Parts come as on a line, with a pause between them. The time includes the client's own work."""
    good, bad = parts(work)
    large = cv2.copyMakeBorder(bad, 0, 1568, 0, 1808, cv2.BORDER_REFLECT)
    for name, image, count, pause in (("640x480", good, 500, 0.005), ("5 megapixels, rejected", large, 60, 0.15)):
        writer = cv2.VideoWriter(str(work / "v.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 25, image.shape[::-1], False)
        for _ in range(count):
            writer.write(image)
        writer.release()
        config = "[video]\nsource = 'v.avi'\ntrigger = 'software'\n"
        config += f"[plc]\nport = {(port := free_port())}\ndeadline_ms = 9000"
        with station(work / "m.flaw", work, config) as (client, _), ModbusTcpClient("127.0.0.1", port=port) as plc:
            content = encoded(image)
            added, waits = [], []
            for _ in range(count):
                start = time.perf_counter()
                inspecting = send(client, content)["ms"]
                added.append(1000 * (time.perf_counter() - start) - inspecting)
                time.sleep(pause)
            show(f"HTTP, {name}", added)
            for number in range(count):
                start = time.perf_counter()
                plc.write_registers(0, [1, 0, 0, number])
                while not plc.read_holding_registers(103).registers[0]:
                    time.sleep(0.001)
                waits.append(1000 * (time.perf_counter() - start))
                plc.write_registers(0, [0, 1])
                time.sleep(pause)
            results = client.get("/api/results", params={"count": count}).json()[::-1]
            show(f"trigger to ResultValid, {name}", np.subtract(waits, [result["ms"] for result in results]))


def kills(work):
    """Kill the station under load again and again, and count the answered results that are lost."""
    contents = list(map(encoded, parts(work)))
    answers = []

    def load(client, number):
        with suppress(httpx.TransportError):
            while True:
                answers.append(send(client, contents[number % 2]))

    for turn in range(20):
        with station(work / "m.flaw", work) as (client, process), ThreadPoolExecutor(4) as pool:
            loads = [pool.submit(load, client, number) for number in range(4)]
            time.sleep(0.5 + 0.02 * turn)
            process.kill()
            for future in loads:
                future.result()
    with station(work / "m.flaw", work) as (client, _):
        lost = sum(client.get(f"/api/results/{answer['id']}").json() != answer for answer in answers)
    print(f"killed 20 times under four clients: {lost} of {len(answers)} answered results are lost", flush=True)


def soak(work, count=100_000):
    """The images are 160x120, so that the soak takes minutes."""
    contents = list(map(encoded, parts(work, 4)))
    memory = []
    with station(work / "m.flaw", work, "image_budget_mb = 20") as (client, process), ThreadPoolExecutor(2) as pool:

        def is_right(number):
            answer = send(client, contents[number % 10 == 0], str(number))
            return (answer["part_id"], answer["verdict"]) == (str(number), "ok" if number % 10 else "ng")

        right = 0
        for start in range(0, count, count // 20):
            right += sum(pool.map(is_right, range(start, start + count // 20)))
            memory.append(psutil.Process(process.pid).memory_info().rss / 1e6)
    with closing(sqlite3.connect(work / "flawline-data/station.sqlite")) as database:
        query = "SELECT count(DISTINCT part_id) FROM results WHERE (verdict = 'ng') = (part_id % 10 = 0)"
        print(f"soak: {right} of {count} answered rightly, {database.execute(query).fetchone()[0]} stored rightly")
        print(f"  memory after warm-up {min(memory[1:]):.0f} to {max(memory[1:]):.0f} MB", flush=True)
        columns = "time, part_id, source, recipe, recipe_hash, model_hash, verdict, answer, record"
        for copy in range(1, 1_000_000 // count):
            database.execute(f"INSERT INTO results ({columns}) SELECT {columns} FROM results WHERE id <= ?", (count,))
            database.execute(
                "INSERT INTO labels SELECT label, verdict, id + ? FROM labels WHERE id <= ?", (copy * count, count)
            )
            database.commit()
    with station(work / "m.flaw", work) as (client, _):
        filters = (
            "",
            "verdict=ng",
            "verdict=error",
            "label=surface mark",
            "label=surface mark&verdict=ok",
            "part_id=70",
            "before=500",
        )
        paths = ["/api/summary", *(f"/api/results?{query}" for query in filters)]
        worst = max(least_ms(lambda path=path: client.get(path).raise_for_status(), 1) for path in paths)
    print(f"  with a million records, the slowest page of history takes {worst:.0f} ms")


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (latency, kills, soak)}
    parser = arguments(__doc__, data=False)
    parser.add_argument("--only", nargs="+", choices=jobs, default=jobs)
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as folder:
            jobs[name](Path(folder))
