"""Charts as SVG files."""

import io
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from flawline.core.report_files import write_report_picture

# Text stays text: the browser draws it, in any script, and a dollar sign in a class name starts no formula.
_STYLE = {"svg.fonttype": "none", "text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
_FIGURE_INCHES = 5.2, 3.5
_MAX_BARS = 15
"""A Pareto chart shows this many of the largest counts; more would not be legible."""
_MAX_NAME_LENGTH = 30
"""A bar's name is cut to this many characters, to leave room for the bar."""


class Charts:
    """The charts of one report; `files` holds each one's address by its title."""

    def __init__(self, folder: Path, prefix: str = "chart") -> None:
        self._folder = folder
        self._prefix = prefix
        self.files: dict[str, str] = {}

    @contextmanager
    def axes(self, title: str, x: str, y: str) -> Iterator[Axes]:
        """Yield axes to draw on, labelled `x` and `y`, and save them under `title` when the block ends."""
        with rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
            warnings.simplefilter("ignore")  # About glyphs that Matplotlib's own font lacks.
            figure = Figure(_FIGURE_INCHES, layout="constrained")
            axes = figure.subplots()
            yield axes
            axes.set(xlabel=x, ylabel=y)
            if axes.get_legend_handles_labels()[0]:
                axes.legend(fontsize="small", frameon=False)
            figure.savefig(drawing := io.StringIO(), format="svg")
        self.files[title] = f"charts/{self._prefix}{len(self.files) + 1}.svg"
        write_report_picture(self._folder, self.files[title], drawing.getvalue())

    def pareto(self, title: str, counts: Mapping[str, int]) -> None:
        """Draw counts as bars, the largest first, each with the running share of the total."""
        ranked = Counter(counts).most_common(_MAX_BARS)
        names = [name[:_MAX_NAME_LENGTH] for name, _ in ranked]
        lengths = [count for _, count in ranked]
        shares = [running / sum(counts.values()) for running in accumulate(lengths)]
        with self.axes(title, "count, and running share", "") as axes:
            bars = axes.barh(names, lengths, color="#c0392b")
            axes.bar_label(bars, [f" {count} ({share:.0%})" for count, share in zip(lengths, shares, strict=True)])
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            axes.margins(x=0.25)
            axes.invert_yaxis()
