"""Charts as SVG files."""

import io
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from flawline.core.report_files import write_report_picture

# Text stays text: the browser draws it, in any script, and a dollar sign in a class name starts no formula.
_STYLE = {"svg.fonttype": "none", "text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}


class Charts:
    """The charts of one report; `files` holds each one's address by its title."""

    def __init__(self, folder: Path, prefix: str = "chart") -> None:
        self._folder, self._prefix = folder, prefix
        self.files: dict[str, str] = {}

    @contextmanager
    def axes(self, title: str, x: str, y: str) -> Iterator[Axes]:
        with rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
            warnings.simplefilter("ignore")  # About glyphs that Matplotlib's own font lacks.
            figure = Figure((5.2, 3.5), layout="constrained")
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
        ranked = sorted(counts.items(), key=lambda item: -item[1])[:15]
        with self.axes(title, "count, and running share", "") as axes:
            bars = axes.barh([name[:30] for name, _ in ranked], [count for _, count in ranked], color="#c0392b")
            shares = [
                sum(count for _, count in ranked[: rank + 1]) / sum(counts.values()) for rank in range(len(ranked))
            ]
            axes.bar_label(bars, [f" {n} ({share:.0%})" for (_, n), share in zip(ranked, shares, strict=True)])
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            axes.margins(x=0.25)
            axes.invert_yaxis()
