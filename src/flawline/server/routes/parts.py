"""Inspecting parts, and looking at and correcting their results."""

import asyncio
import logging
import shutil
import tempfile
import time
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import cv2
from fastapi import APIRouter, Form, HTTPException, Query, UploadFile
from fastapi import Path as InPath
from fastapi.responses import FileResponse, JSONResponse, Response, StreamingResponse
from pydantic import Field, model_validator
from starlette.background import BackgroundTask

from flawline.core.errors import FlawlineError
from flawline.core.inspection import Verdict
from flawline.core.overlay import draw_overlay
from flawline.core.settings import Settings
from flawline.core.types import Image
from flawline.imaging.light import displayable
from flawline.imaging.planes import shrunk
from flawline.station.line import Answer, Line, Submission
from flawline.station.storage.corrections import zip_corrections
from flawline.station.storage.records import now

_MAX_NAME_CHARACTERS = 260
"""An upload's name is cut to the length of a classic Windows path."""
_MAX_COORDINATE_PX = 1e6
"""Beyond any image. The bound also keeps out infinities."""
_log = logging.getLogger(__name__)
Id = Annotated[int, InPath(ge=1, lt=2**63)]
PartId = Annotated[str | None, Form(max_length=200)]


class CorrectedBox(Settings):
    """A defect as an operator marked it. Its box is x0, y0, x1, y1 in the image's pixels."""

    label: str = Field(max_length=100, pattern=r"\S")
    box: tuple[float, float, float, float]


class Correction(Settings):
    """What a part really is. A bad part need not have boxes."""

    verdict: Literal["ok", "ng"]
    defects: tuple[CorrectedBox, ...] = Field((), max_length=1000)

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if self.verdict == "ok" and self.defects:
            raise ValueError("a good part has no defects")
        boxes = [defect.box for defect in self.defects]
        if not all(0 <= x0 < x1 < _MAX_COORDINATE_PX and 0 <= y0 < y1 < _MAX_COORDINATE_PX for x0, y0, x1, y1 in boxes):
            raise ValueError("a box is x0, y0, x1, y1, and has a size")
        return self


def jpeg_response(image: Image) -> Response:
    """Return grey or RGB pixels of any depth as a JPEG that a browser can show."""
    pixels = displayable(image)
    content = cv2.imencode(".jpg", pixels[..., ::-1] if pixels.ndim == 3 else pixels)[1].tobytes()
    return Response(content, media_type="image/jpeg")


def parts_router(line: Line) -> APIRouter:
    """Return the routes that inspect parts on a line, and that read and correct its results."""
    router = APIRouter(prefix="/api")

    async def inspect_and_answer(part: Submission) -> JSONResponse:
        part.deadline = time.monotonic() + line.settings.timeout_seconds
        answer = asyncio.wrap_future(line.submit(part))
        await asyncio.wait([answer], timeout=line.settings.timeout_seconds)
        if not answer.done():
            raise HTTPException(504, "the inspection took too long, and is recorded as an error")
        return JSONResponse(answer.result(), 200 if answer.result()["id"] else 507)

    @router.post("/inspect")
    async def inspect(image: UploadFile, part_id: PartId = None) -> JSONResponse:
        """Inspect an uploaded image. The answer is that of `inspect --json`, with an `id`."""
        name = image.filename[:_MAX_NAME_CHARACTERS] if image.filename else None
        return await inspect_and_answer(Submission(await image.read(), "upload", name, part_id))

    @router.post("/trigger")
    async def trigger(part_id: PartId = None) -> JSONResponse:
        """Take an image with the camera, and inspect it."""
        if line.grab is None:
            raise HTTPException(409, "no camera waits for a software trigger")
        return await inspect_and_answer(Submission(line.grab, "trigger", part_id=part_id))

    @router.get("/results")
    def results(
        count: Annotated[int, Query(ge=1, le=500)] = 48,
        before: Annotated[int | None, Query(ge=1, lt=2**63)] = None,
        verdict: Verdict | None = None,
        label: str | None = None,
        part_id: str | None = None,
    ) -> list[Answer]:
        """The latest results first; pass the last one's id as `before` for the next page."""
        return line.records.page(count, before, verdict, label, part_id)

    @router.get("/results.csv")
    def results_csv() -> StreamingResponse:
        """All results, oldest first, as CSV."""
        return StreamingResponse((text.encode(errors="replace") for text in line.records.csv()), media_type="text/csv")

    @router.get("/results/{id}")
    def result(id: Id) -> Answer:
        """A stored result, with its correction if it has one."""
        if (answer := line.records.get(id)) is None:
            raise HTTPException(404, f"there is no result {id}")
        return answer

    @router.get("/results/{id}/image")
    def image(id: Id, overlay: bool = False, side: Annotated[int, Query(ge=16, le=16000)] = 4000) -> Response:
        """The part's image as a JPEG of at most `side` pixels."""
        try:
            pixels = displayable(line.images.read(id))
        except FlawlineError as error:
            raise HTTPException(404, str(error)) from error
        return jpeg_response(shrunk(draw_overlay(pixels, line.records.inspection(id)) if overlay else pixels, side))

    @router.put("/results/{id}/correction")
    def correct(id: Id, correction: Correction) -> Answer:
        """Say what the part really is. Its recorded verdict stays, and its image is kept for good."""
        recorded = result(id)
        if not recorded["size"]:
            raise HTTPException(409, f"result {id} has no image that was inspected")
        line.images.correct(id, correction.model_dump() | {"time": now()})
        before = recorded.get("correction", recorded)["verdict"]
        labels = [defect.label for defect in correction.defects]
        _log.info("result %d was corrected from %s to %s, with defects %s", id, before, correction.verdict, labels)
        return result(id)

    @router.get("/corrections.zip")
    def corrections() -> FileResponse:
        """The corrected parts, as a data set for `flawline train`."""
        scratch = tempfile.mkdtemp()
        try:
            archive = zip_corrections(line.records, line.images, Path(scratch))
        except BaseException:
            shutil.rmtree(scratch)
            raise
        clean_up = BackgroundTask(shutil.rmtree, scratch)
        return FileResponse(archive, media_type="application/zip", filename="corrections.zip", background=clean_up)

    @router.get("/summary")
    def summary() -> dict[str, Any]:
        """The recent verdicts' counts, defects by class, and yield trend."""
        return line.records.summary()

    return router
