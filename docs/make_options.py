"""Write options.md from the settings model: `python docs/make_options.py`."""

from pathlib import Path

from mfpipe import settings
from mfpipe.cli.options import describe
from mfpipe.settings import flag

GROUPS = {
    "Where the work runs": settings.Resources,
    "Reading an input": settings.InputOptions,
    "The neighbour graph": settings.GraphOptions,
    "A fit: `run`, `plan`, `compare`, `serve` and the flows": settings.Settings,
    "`serve` and the `update` flow": settings.ServeOptions,
    "`report`": settings.ReportOptions,
    "`explain`": settings.ExplainOptions,
    "`explore`": settings.ExploreOptions,
    "`sample`": settings.SampleOptions,
    "`gc`": settings.GcOptions,
}
INTRODUCTION = """# Options

Made from `mfpipe/settings/` by `docs/make_options.py`. TOML files, Python and the flows spell these with underscores.
`mfpipe COMMAND --help` lists those that a command takes. An option that the method does not use is an error.
"""


def reference():
    lines, seen = [INTRODUCTION], set()
    for title, model in GROUPS.items():
        lines += [f"## {title}\n", "| Option | Meaning |", "|---|---|"]
        lines += [
            f"| `{flag(name)}` | {describe(each)} |" for name, each in model.model_fields.items() if name not in seen
        ]
        lines, seen = [*lines, ""], seen | set(model.model_fields)
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("options.md").write_text(reference())
