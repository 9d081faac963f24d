"""What a notebook shows: a progress bar while a job runs, and a result as a table."""

import html
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

from mfpipe.execution.monitor import Monitor, StageReport

REDRAW_SECONDS = 0.2


def python_monitor() -> Monitor:
    """A progress bar in a notebook, and silence anywhere else."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return NotebookMonitor() if hasattr(shell, "kernel") else Monitor()


class NotebookMonitor(Monitor):
    """One line of output, which first appears once a job has taken a moment."""

    def __init__(self) -> None:
        self._stage, self._drawn = "", time.monotonic()
        self._output: Any = None

    def stage(self, name: str, work: Callable[[], StageReport]) -> StageReport:
        self._stage = name
        report = work()
        if self._output:
            self._draw(f"{name}: {report.status}", 1, 1)
        return report

    def progress(self, step: str, done: int, total: int) -> None:
        if time.monotonic() - self._drawn >= REDRAW_SECONDS:
            self._draw(f"{self._stage}: {step}, {done:,} of {total:,}", done, total)

    def say(self, message: str) -> None:
        print(message, file=sys.stderr)

    def _draw(self, text: str, done: int, total: int) -> None:
        from IPython.display import display

        shown = {
            "text/html": f'<progress value="{done}" max="{total}"></progress> {html.escape(text)}',
            "text/plain": text,
        }
        if self._output:
            self._output.update(shown, raw=True)
        else:
            self._output = display(shown, raw=True, display_id=True)
        self._drawn = time.monotonic()


def as_html(summary: Mapping[str, Any]) -> str:
    facts = {
        "Input": f"{summary['n_rows']:,} rows by {summary['n_columns']:,} columns",
        "Embedding": f"{summary['n_components']} axes by {summary['method']}",
        "Recall": summary.get("recall") and f"{summary['recall']:.3f}",
        "Pieces": summary.get("n_pieces"),
        "Clusters": summary.get("n_clusters"),
        "Store": summary["store"],
    }
    rows = [(title, value) for title, value in facts.items() if value] + [("Note", note) for note in summary["notes"]]
    cells = "".join(
        f'<tr><th>{title}</th><td style="text-align:left">{html.escape(str(value))}</td></tr>' for title, value in rows
    )
    # Jupyter would otherwise typeset a name that has dollar signs in it.
    caption = f"mfpipe.Result {html.escape(repr(summary['name']))}"
    return f'<table class="tex2jax_ignore mathjax_ignore"><caption>{caption}</caption>{cells}</table>'
