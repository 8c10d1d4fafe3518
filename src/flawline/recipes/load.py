"""Opening a model of any kind."""

from flawline.core.errors import FlawlineError
from flawline.core.types import PathLike
from flawline.imaging.inspector import Model
from flawline.modelfile.archive import read_model_file, refusing_damage


def load(path: PathLike, *, min_score: float | None = None, threads: int | None = None) -> Model:
    """Open a .flaw file. `min_score` replaces the model's own threshold; `threads` limits its network's threads."""
    if min_score is not None and not 0 <= min_score <= 1:
        raise FlawlineError(f"min_score {min_score}", "is not between 0 and 1", "Give a score such as 0.5")
    file = read_model_file(path)
    model: Model
    with refusing_damage(path):
        # Each kind is imported only when it is needed: the first verdict does not wait for the others' libraries.
        if file.kind == "detector":
            from flawline.detector.model import Detector

            model = Detector.from_file(file, threads)
        elif file.kind == "golden":
            from flawline.golden.model import GoldenModel

            model = GoldenModel.from_file(file)
        else:
            raise FlawlineError(path, f"holds a model of the unknown kind {file.kind!r}", "Upgrade Flawline")
    if min_score is not None:
        model.rules = model.rules.model_copy(update={"min_score": min_score})
    return model
