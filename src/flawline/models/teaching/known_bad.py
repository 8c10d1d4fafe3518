"""Known bad parts: rejecting them, and keeping them rejected when a model takes in more good ones."""

from collections.abc import Sequence

from flawline.core.errors import FlawlineError
from flawline.core.progress import Progress
from flawline.core.types import Array, Image, ImageSource
from flawline.evaluation.metrics import Rate
from flawline.imaging.decode import read_image
from flawline.models.base import Model
from flawline.models.options import spread_over

type NamedImage = tuple[str, ImageSource]

MAX_KEPT_BYTES = 100_000_000
"""Of pixels; every station that loads the model unpacks them."""
_ROOM = 0.97
"""The threshold lies at this share of the faintest known bad part's score."""
_ENOUGH_LEFT_OUT = 8
"""Fewer good parts do not show how far their scores reach."""
_GOOD_TRIED = 16
_LEAST_KEPT_THRESHOLD = 0.85
"""An addition that needs the threshold below this share of what it was would make other good parts fail."""


def _scores_of_passed(model: Model, images: Sequence[ImageSource]) -> list[float]:
    return [result.score for image in images if (result := model.inspect(image)).verdict == "ok"]


def lower_threshold(
    model: Model, bad: Sequence[NamedImage], good: Sequence[NamedImage], left_out_scores: Array, progress: Progress
) -> None:
    """Lower the model's threshold, if need be, until the known bad parts are rejected, and say what that costs.

    `left_out_scores` are those of good parts by models that had not seen them. Raise FlawlineError if most of the
    `good` images would then be rejected.
    """
    passed = [(result.score, name) for name, source in bad if (result := model.inspect(source)).verdict == "ok"]
    progress.say(f"{len(bad) - len(passed)} of the {len(bad)} known bad parts are rejected.")
    if not passed:
        return
    faintest, name = min(passed)
    threshold = _ROOM * faintest
    if len(left_out_scores) >= _ENOUGH_LEFT_OUT:  # Other bad parts will be fainter, so half of any gap goes to them.
        threshold = min(threshold, (faintest + float(left_out_scores.max())) / 2)
    tried = spread_over(good, _GOOD_TRIED)
    lost = sum(model.inspect(source).score >= threshold for _, source in tried)
    if lost > len(tried) / 2:
        cause = (
            f"looks no worse to the model than {lost} of {len(tried)} good images, which it would have to reject too"
        )
        raise FlawlineError(name, cause, "Check that it is bad; show its defect larger, or use `flawline train`")
    model.rules = model.rules.with_min_score(threshold)
    cost = Rate.of(int((left_out_scores >= threshold).sum()), len(left_out_scores))
    progress.say(f"The threshold is lowered to {threshold:.2f} for the rest. False rejects of parts left out: {cost}.")


def remember(model: Model, bad: Sequence[NamedImage], progress: Progress) -> None:
    """Keep known bad images in the model beside those that it has: the faintest first, as far as there is room.

    Raise FlawlineError if one cannot be read.
    """
    sources: list[ImageSource] = [*model.known_bad, *(source for _, source in bad)]
    kept: list[Image] = []
    for source in sorted(sources, key=lambda source: model.inspect(read_image(source)).score):
        image = read_image(source)
        if kept and image.nbytes + sum(other.nbytes for other in kept) > MAX_KEPT_BYTES:
            progress.say(f"The model has room for the {len(kept)} faintest known bad parts; --add checks only those.")
            break
        kept.append(image.copy())
    model.known_bad = tuple(kept)


def keep_rejecting(model: Model, known_bad: Sequence[Image], added: Sequence[NamedImage], progress: Progress) -> None:
    """Hand an earlier model's known bad parts to the one that took in the `added` images, and keep them rejected.

    The threshold is lowered a little if that is enough. Raise FlawlineError if it is not.
    """
    model.known_bad = tuple(known_bad)
    if not (passed := _scores_of_passed(model, known_bad)):
        return
    threshold = _ROOM * min(passed)
    score, name = max((model.inspect(source).score, name) for name, source in added)
    if threshold <= max(score, _LEAST_KEPT_THRESHOLD * model.rules.min_score):
        cause = f"cannot be added: {len(passed)} of the parts that were given with --bad would then pass"
        raise FlawlineError(name, cause, "Leave it out, or teach a new model from all good and bad parts")
    model.rules = model.rules.with_min_score(threshold)
    progress.say(f"The threshold is lowered to {threshold:.2f}, so that the known bad parts stay rejected.")
