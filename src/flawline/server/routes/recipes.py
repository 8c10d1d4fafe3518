"""Choosing, trying, changing and teaching recipes."""

import threading
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, File, Form, HTTPException, UploadFile
from fastapi.responses import Response
from pydantic import Field

from flawline.core.limits import Limit
from flawline.core.progress import MessageLog
from flawline.core.settings import Settings
from flawline.core.types import Image
from flawline.imaging.decode import decode_image
from flawline.models.golden.model import GoldenModel
from flawline.models.teach import teach
from flawline.recipes.zones import Zone
from flawline.server.routes.parts import jpeg_response
from flawline.station.library import LoadedRecipe
from flawline.station.line import Line
from flawline.station.trial import Trial, try_draft

_MAX_IMAGES = 100
"""Teaching on the page takes this many uploads, and as many stored images. It shares the computer with the line."""
_MAX_PIXEL_VALUES = 1_000_000_000
"""All of those images are held in memory: this many values are 1 GB at 8 bits."""


class Choice(Settings):
    """A recipe's number, which fits in the PLC's register."""

    number: int = Field(ge=1, lt=2**16)


class Change(Settings):
    """The keys of the recipe to replace. With `revision`, it is refused unless that recipe is still in force."""

    revision: str | None = None
    min_score: float | None = Field(None, ge=0, le=1)
    zone: list[Zone] | None = None
    limit: list[Limit] | None = None


def _golden(recipe: LoadedRecipe) -> GoldenModel | None:
    return next((model for model in recipe.models if isinstance(model, GoldenModel)), None)


def _read_images(line: Line, sources: list[UploadFile | int]) -> list[Image]:
    """Return the pixels of uploads and of stored results, or refuse once they are too many."""
    images = []
    for source in sources:
        if isinstance(source, int):
            images.append(line.images.read(source))
        else:
            images.append(decode_image(source.file.read(), source.filename))
        if sum(image.size for image in images) > _MAX_PIXEL_VALUES:
            raise HTTPException(413, "these images are too large to teach here: use `flawline teach`")
    return images


def recipes_router(line: Line) -> APIRouter:
    """Return the routes that choose, try, change and teach a line's recipes."""
    router = APIRouter(prefix="/api")
    teaching = threading.Lock()

    def drafted(in_force: LoadedRecipe, change: Change) -> LoadedRecipe:
        if change.revision not in (None, in_force.revision):
            raise HTTPException(
                409,
                f"The recipe was switched or changed after this draft was begun: recipe {in_force.number}, "
                f"{in_force.name}, is in force now. Nothing was changed. Reload the page, and draft again.",
            )
        keys = change.model_dump(mode="json", by_alias=True, exclude={"revision"}, exclude_defaults=True)
        return line.library.edited(in_force, keys)

    @router.get("/recipe")
    def recipe() -> dict[str, Any]:
        """The recipe in force. `origin` is where the corner of its picture lies among the zones' pixels."""
        in_force = line.recipe
        golden = _golden(in_force)
        part = golden.variants[0].settings if golden else None
        return {
            "number": in_force.number,
            "name": in_force.name,
            "revision": in_force.revision,
            "labels": in_force.inspector.labels,
            "unit": "mm" if in_force.inspector.scale else "px",
            "min_score": in_force.inspector.rules.min_score,
            "zone": in_force.document.get("zone", []),
            "limit": in_force.document.get("limit", []),
            "origin": np.subtract(part.taught_at, part.anchor).tolist() if part else None,
            "recipes": line.library.listed(),
        }

    @router.get("/recipe/picture")
    def picture() -> Response:
        """The taught part, to draw zones on."""
        if (golden := _golden(line.recipe)) is None:
            raise HTTPException(404, "this recipe locates no part: its zones are drawn on a frame")
        return jpeg_response(np.clip(golden.variants[0].template.grey, 0, 255).astype(np.uint8))

    @router.put("/recipe")
    def choose(choice: Choice) -> dict[str, Any]:
        """Switch recipe. Parts that have come already keep theirs."""
        line.selection.change(lambda _: line.library.open(choice.number), "chosen")
        return recipe()

    @router.post("/recipe/back")
    def back() -> dict[str, Any]:
        """Undo the last switch or change."""
        line.selection.change(line.library.previous, "back")
        return recipe()

    @router.post("/recipe/trial")
    def trial(change: Change) -> Trial:
        """Judge the stored results under a change, without making it."""
        draft = drafted(line.recipe, change)
        try:
            return try_draft(line, draft)
        finally:
            draft.path.unlink()

    @router.patch("/recipe")
    def edit(change: Change) -> dict[str, Any]:
        """Put a change in force. Parts that have come already keep their recipe."""
        line.selection.change(lambda in_force: drafted(in_force, change), "changed")
        return recipe()

    @router.get("/changes")
    def changes() -> list[dict[str, Any]]:
        """The latest changes of recipe, latest first."""
        return line.library.changes()

    @router.post("/picture")
    def preview(image: UploadFile) -> Response:
        """An image as the station reads it, as a JPEG: browsers cannot show TIFF or 16 bits."""
        return jpeg_response(decode_image(image.file.read(), image.filename))

    @router.post("/teach")
    def teach_part(
        name: Annotated[str, Form(min_length=1, max_length=100)],
        images: Annotated[list[UploadFile], File(max_length=_MAX_IMAGES)] = [],  # noqa: B006 (FastAPI copies it)
        results: Annotated[list[Annotated[int, Field(ge=1, lt=2**63)]], Form(max_length=_MAX_IMAGES)] = [],  # noqa: B006
        roi: Annotated[str | None, Form()] = None,
    ) -> dict[str, Any]:
        """Teach a new recipe from uploaded images and then stored results' images. It is not put in force."""
        if not teaching.acquire(blocking=False):
            raise HTTPException(409, "another part is being taught")
        try:
            good = _read_images(line, [*images, *results])
            log = MessageLog()
            model = teach(good, roi=roi or None, progress=log)
            return {"number": line.library.add(model, name), "messages": log.messages}
        finally:
            teaching.release()

    return router
