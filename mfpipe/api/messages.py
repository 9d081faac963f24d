"""Respell messages for Python: "--n-neighbors 9" becomes "n_neighbors=9".

The layers below write every message once, with the command line's flags. Only known options are respelled, and never
inside quotes or inside a path that the caller gave.
"""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, get_args, get_origin

from mfpipe.errors import MfpipeError
from mfpipe.settings import ExplainOptions, ExploreOptions, ReportOptions, SampleOptions, ServeOptions, flag

MODELS = ExplainOptions, ExploreOptions, ReportOptions, SampleOptions, ServeOptions
FIELDS = {name: field for model in MODELS for name, field in model.model_fields.items()}
OPTION_OF_FLAG = {flag(name): name for name in (*FIELDS, "store", "output")} | {"-o": "output"}
COMMANDS = {
    "`mfpipe run`": "`mfpipe.embed`",
    "`mfpipe compare`": "`mfpipe.compare`",
    "`mfpipe evaluate`": "`Result.evaluate`",
    "`mfpipe report`": "`Result.report`",
    "`mfpipe transform`": "`Result.transform`",
}

NUMBER = r"\d+(?:\.\d+)?(?:e[-+]?\d+)?"
QUOTED = r"""(?<!\w)(?:"[^"\n]*"|'[^'\n]*'|`[^`\n]*`)"""
END_OF_WORD = r"(?![\w/-]|\.\w)"  # A full stop may follow, but not a file's suffix.
# The values that messages give to options which take free text.
TEXT_VALUES = {"memory": r"\d+[KMGT]iB", "delimiter": "tab|space", "device": r"(?:cpu|mps|cuda|xpu)(?::\d+)?"}


def _choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for part in get_args(annotation) for choice in _choices(part)]


def _values_pattern(option: str) -> str:
    """What may follow the option's flag as its value, such as " 9" or " isomap or ltsa"."""
    choices = _choices(FIELDS[option].annotation) if option in FIELDS else []
    value = f"(?:{'|'.join([NUMBER, *choices, TEXT_VALUES.get(option, NUMBER)])}){END_OF_WORD}"
    return f"(?: {value}(?: or {value})*)?"


FLAG_WITH_VALUES = "|".join(
    f"{spelled}{END_OF_WORD}{_values_pattern(option)}" for spelled, option in OPTION_OF_FLAG.items()
)


def in_python_words(message: str, arguments: Iterable[Any] = (), renamed: Mapping[str, str] | None = None) -> str:
    """The message with parameters in place of flags.

    Text among the caller's `arguments` is left as it is. `renamed` gives an estimator's own words, for an option
    ("seed") or for an option with its value ("method='lle'").
    """
    untouched = "|".join([*map(re.escape, _text_like_flags(arguments)), QUOTED])

    def respell(match: re.Match[str]) -> str:
        if not match["flag"]:
            return COMMANDS.get(match[0], match[0])
        is_subject = message.startswith((" cannot ", " has ", " needs ", " gives ", " '"), match.end())
        return _as_keyword(match["flag"], renamed or {}, is_subject)

    return re.sub(rf"{untouched}|(?<![^\s(])(?P<flag>{FLAG_WITH_VALUES})", respell, message)


def _text_like_flags(arguments: Iterable[Any]) -> list[str]:
    """The file and folder names among the arguments that hold something like a flag, longest first."""
    texts = [str(argument) for argument in arguments if isinstance(argument, str | os.PathLike)]
    names = [name for text in texts for name in text.split("/") if re.search(r"(^|[\s(])-", name)]
    return sorted(names, key=len, reverse=True)


def _as_keyword(phrase: str, renamed: Mapping[str, str], is_subject: bool) -> str:
    spelled, _, values = phrase.partition(" ")
    option = OPTION_OF_FLAG[spelled]
    name = renamed.get(option, option)
    if values:
        literals = [value if re.fullmatch(NUMBER, value) else repr(value) for value in values.split(" or ")]
        keyword = f"{name}={' or '.join(literals)}"
        return renamed.get(keyword, keyword)
    if option in FIELDS and FIELDS[option].annotation is bool:
        return name if is_subject else f"{name}=True"
    # Without the sign, "pass another store" would not read as a parameter.
    return name if is_subject or "_" in name else f"{name}="


@contextlib.contextmanager
def errors_in_python_words(arguments: Iterable[Any] = (), renamed: Mapping[str, str] | None = None) -> Iterator[None]:
    """Respell any of mfpipe's errors that passes. Where these nest, as in an estimator, the outermost decides."""
    try:
        yield
    except MfpipeError as error:
        original = vars(error).setdefault("_with_flags", str(error))
        error.args = (in_python_words(original, arguments, renamed),)
        raise


def advice_in_python_words(summary: dict[str, Any]) -> dict[str, Any]:
    """A copy of a summary, with its notes, findings and error respelled."""
    respelled = dict(summary)
    for key in summary.keys() & {"notes", "findings"}:
        respelled[key] = [in_python_words(text) for text in summary[key]]
    if "error" in summary:
        respelled["error"] = in_python_words(summary["error"])
    return respelled
