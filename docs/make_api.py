"""Write api.md from the docstrings, and mfpipe/api/keywords.py from the settings: `python docs/make_api.py`."""

import inspect
import re
import subprocess
import sys
from functools import cached_property
from pathlib import Path

import mfpipe
from mfpipe.api.signatures import type_as_text

REFERENCE = Path(__file__).with_name("api.md")
KEYWORDS = Path(__file__).parents[1] / "mfpipe" / "api" / "keywords.py"

INTRODUCTION = """# API reference

Made from the docstrings by `docs/make_api.py`. [Python](python.md) is the guide. The examples assume `import mfpipe`.
"""
KEYWORDS_HEADER = '''"""The options of each function, for editors and type checkers.

Do not edit: `python docs/make_api.py` writes this file from mfpipe.settings.
"""

from collections.abc import Iterable
from typing import Any, Literal, TypedDict
'''
# Each TypedDict, and a function that takes it.
KEYWORD_SETS = {
    "InputKeywords": mfpipe.Result.transform,
    "GraphKeywords": mfpipe.graph,
    "EmbedKeywords": mfpipe.embed,
    "CompareKeywords": mfpipe.compare,
    "ClusterKeywords": mfpipe.Result.cluster,
    "ExplainKeywords": mfpipe.Result.explain,
    "ExploreKeywords": mfpipe.Result.explore,
    "ResourceKeywords": mfpipe.Result.path_between,
    "SampleKeywords": mfpipe.Result.sample,
    "ScoreKeywords": mfpipe.Result.evaluate,
}


def keywords():
    lines = [KEYWORDS_HEADER]
    for name, function in KEYWORD_SETS.items():
        lines.append(f"class {name}(TypedDict, total=False):")
        lines += [f"    {option.name}: {type_as_text(option.annotation)}" for option in options_of(function)]
    formatter = [sys.executable, "-m", "ruff", "format", "--stdin-filename", str(KEYWORDS)]
    return subprocess.run(formatter, input="\n".join(lines), capture_output=True, text=True, check=True).stdout


def options_of(function):
    """The parameters that stand for the function's `**options`."""
    written = inspect.signature(inspect.unwrap(function)).parameters
    return [each for each in inspect.signature(function).parameters.values() if each.name not in written]


def documented():
    """Every public function, class and method of a result, by its full name."""
    names = ["embed", "graph", "dimension", "compare", "open", "Result"]
    found = {f"mfpipe.{name}": getattr(mfpipe, name) for name in names}
    found |= {f"Result.{name}": each for name, each in public_members(mfpipe.Result) if inspect.isfunction(each)}
    found |= {
        f"mfpipe.{name}": getattr(mfpipe, name)
        for name in ("UMAP", "TSNE", "Isomap", "LocallyLinearEmbedding", "SpectralEmbedding")
    }
    for name, each in public_members(mfpipe.datasets):
        if inspect.isfunction(each) and each.__module__ == "mfpipe.datasets":
            found[f"mfpipe.datasets.{name}"] = each
    return found


def public_members(owner):
    members = [each for base in getattr(owner, "__mro__", [owner]) for each in vars(base).items()]
    return [(name, member) for name, member in members if not name.startswith("_")]


def sections(docstring):
    """A numpydoc docstring's opening text, and its sections by heading."""
    opening, *rest = re.split(r"^(\w[\w ]*)\n-{3,}\n", docstring, flags=re.MULTILINE)
    return opening.strip(), dict(zip(rest[::2], map(str.strip, rest[1::2]), strict=True))


def entries(section):
    """The name, type and meaning of each entry in a section such as Parameters."""
    for entry in re.split(r"\n(?=\S)", section):
        head, _, meaning = entry.partition("\n")
        name, _, kind = head.rpartition(" : ")
        yield name, kind, " ".join(meaning.split())


def call_of(name, member):
    """The signature as it is written in the source, without its types."""
    signature = inspect.signature(inspect.unwrap(member))
    parameters = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
    return name + inspect.Signature(parameters).format(max_width=100)


def as_markdown(name, member):
    opening, parts = sections(inspect.getdoc(member))
    call = [] if member is mfpipe.Result else [f"```text\n{call_of(name, member)}\n```"]
    blocks = [f"{'###' if name.startswith('Result.') else '##'} {name}", *call, opening]
    if member is mfpipe.Result:
        properties = [each for each in public_members(member) if isinstance(each[1], property | cached_property)]
        blocks.append("\n".join(f"- `{key}`: {inspect.getdoc(value)}" for key, value in properties))
    for heading, text in parts.items():
        if heading == "Examples":
            prose, prompt, code = text.partition(">>>")
            blocks.append(f"{prose}```pycon\n{prompt}{code}\n```")
        elif heading == "Other Parameters":
            blocks.append(f"**[Options](options.md):** {', '.join(f'`{key}`' for key, _, _ in entries(text))}.")
        else:
            items = [
                f"- `{key}` ({kind}): {meaning}" if key else f"- {kind}: {meaning}"
                for key, kind, meaning in entries(text)
            ]
            blocks += [f"**{heading}**", "\n".join(items)]
    return "\n\n".join(blocks) + "\n"


def reference():
    errors = [mfpipe.MfpipeError, mfpipe.InputError, mfpipe.ConvergenceError]
    listed = [f"- `mfpipe.{error.__name__}`: {error.__doc__}" for error in errors]
    pages = [as_markdown(name, member) for name, member in documented().items()]
    return "\n".join([INTRODUCTION, *pages, "## Errors\n", *listed, ""])


if __name__ == "__main__":
    KEYWORDS.write_text(keywords(), encoding="utf-8")
    REFERENCE.write_text(reference(), encoding="utf-8")
