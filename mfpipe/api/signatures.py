"""Show the options of mfpipe.settings as the parameters of Python's functions, for `help` and `inspect.signature`.

Editors do not run code, so they read the same options from keywords.py, which docs/make_api.py writes.
"""

import functools
import inspect
import operator
import textwrap
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from mfpipe.api.messages import errors_in_python_words, in_python_words
from mfpipe.settings import Options

# Options for which Python may give more than the type that the model keeps, such as a Client for its address.
WIDER_TYPES: dict[str, Any] = {
    "memory": int | str,
    "scheduler": Any,
    "columns": str | Iterable[Any],
    "header": Literal["auto", "yes", "no"] | bool,
    "labels": Any,
    "supervise": Any,
    "init": Any,
}
EXAMPLES_HEADING = "Examples\n--------\n"


def public[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Make the function's errors name parameters, not flags."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        with errors_in_python_words([*args, *kwargs.values()]):
            return function(*args, **kwargs)

    return call


def takes_options[**P, R](
    model: type[Options], without: tuple[str, ...] = (), defaults_from_fit: tuple[str, ...] = ()
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """As `public`, and list the model's options in place of `**options`, in the signature and in the docstring."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        signature = inspect.signature(function)
        own = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
        fields = {
            name: field
            for name, field in model.model_fields.items()
            if name not in signature.parameters and name not in without
        }
        keywords = [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=None if name in defaults_from_fit else field.default,
                annotation=accepted_type(name, field),
            )
            for name, field in fields.items()
        ]
        call = public(function)
        vars(call)["__signature__"] = signature.replace(parameters=[*own, *keywords])
        entries = [_entry(each, fields[each.name], each.name in defaults_from_fit) for each in keywords]
        section = "\n".join(["Other Parameters", "----------------", *entries])
        call.__doc__ = (inspect.getdoc(function) or "").replace(EXAMPLES_HEADING, f"{section}\n\n{EXAMPLES_HEADING}")
        return call

    return decorate


def accepted_type(name: str, field: FieldInfo) -> Any:
    """The type that a caller may pass for an option. None always stands for the default."""
    accepted = WIDER_TYPES.get(name) or _without_constraints(field.annotation)
    return accepted if accepted is Any else accepted | None


def type_as_text(annotation: Any) -> str:
    return repr(annotation).replace("typing.", "").replace("collections.abc.", "")


def _without_constraints(annotation: Any) -> Any:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _without_constraints(parts[0])
    if origin is Union:
        return functools.reduce(operator.or_, map(_without_constraints, parts))
    if origin is list:  # `compare` takes one value or several.
        item = _without_constraints(parts[0])
        return item | operator.getitem(Iterable, item)  # type: ignore[call-overload]
    return annotation


def _entry(parameter: inspect.Parameter, field: FieldInfo, from_fit: bool) -> str:
    """An option as numpydoc lists a parameter."""
    kind = type_as_text(parameter.annotation).removesuffix(" | None")
    default = "optional" if parameter.default is None else f"default {parameter.default!r}"
    meaning = in_python_words(field.description or "").replace(", separated by commas", "")
    if from_fit:
        meaning = f"{meaning.partition(' Default: ')[0]} Default: as in the fit."
    indented = textwrap.fill(meaning, 100, initial_indent="    ", subsequent_indent="    ")
    return f"{parameter.name} : {kind}, {default}\n{indented}"
