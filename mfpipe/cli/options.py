"""Turn a settings model into command-line options, and merge them with a TOML file."""

import dataclasses
import inspect
import os
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from cyclopts import Parameter
from pydantic.fields import FieldInfo

from mfpipe.errors import InputError
from mfpipe.settings import DEFAULT_STORE, Options, ResultOptions, ServeOptions

COMMON: dict[str, Any] = {
    "source": Annotated[str | None, Parameter(name="INPUT", help="The data: a path or URL.")],
    "start": Annotated[str | None, Parameter(name="FROM", help="The id of a row, or its number if there are no ids.")],
    "end": Annotated[str | None, Parameter(name="TO", help="That of another.")],
    "output": Annotated[
        str | None, Parameter(name=["--output", "-o"], help="A file to write. Its suffix picks the format.")
    ],
    "store": Annotated[str | None, Parameter(help=f"Holds checkpoints and results. Default: {DEFAULT_STORE}.")],
    "prefect": Annotated[
        bool | None, Parameter(negative="", help="Run as a Prefect flow, on the configured server or a temporary one.")
    ],
    "config": Annotated[Path | None, Parameter(help="A TOML file of options. The command line overrides it.")],
    "json": Annotated[bool | None, Parameter(negative="", help="Print one JSON object on stdout.")],
}

POSITIONAL = ("source", "start", "end")
MISSING = {"source": "an INPUT", "start": "FROM and TO", "end": "FROM and TO", "output": "a file to write with -o"}


@dataclasses.dataclass(frozen=True)
class Request[Model: Options]:
    """All that a command was told."""

    settings: Model
    source: str = ""
    start: str = ""
    end: str = ""
    output: str | None = None
    store: str = DEFAULT_STORE
    prefect: bool = False
    json: bool = False


def takes(model: type[Options], *extras: str) -> Callable[[Callable[[Request[Any]], None]], Callable[..., None]]:
    """Give a command the model's options, `--store`, `--config`, `--json`, and these others from COMMON.

    An extra that ends in "!" is required. Values reach the model as text, so every interface gives the same errors.
    """
    common = [*(extra.rstrip("!") for extra in extras), "store", "config", "json"]
    annotations = {name: COMMON[name] for name in common} | {
        name: _option(field) for name, field in model.model_fields.items()
    }

    def decorate(command: Callable[[Request[Any]], None]) -> Callable[..., None]:
        def invoke(*positional: str | None, **given: Any) -> None:
            config = given.pop("config", None)
            given |= zip((name for name in common if name in POSITIONAL), positional, strict=False)
            given = {name: value for name, value in given.items() if value is not None}
            values = (_of_use(_from_file(config), model, common) if config else {}) | given
            for name in (extra[:-1] for extra in extras if extra.endswith("!") and not values.get(extra[:-1])):
                raise InputError(f"Give {MISSING[name]}. See --help.")
            request = {name: values.pop(name) for name in common if name in values}
            command(Request(model.parse(values), **request))

        kinds = dict.fromkeys(POSITIONAL, inspect.Parameter.POSITIONAL_ONLY)
        parameters = [
            inspect.Parameter(
                name, kinds.get(name, inspect.Parameter.KEYWORD_ONLY), default=None, annotation=annotation
            )
            for name, annotation in annotations.items()
        ]
        vars(invoke).update(__signature__=inspect.Signature(parameters))
        invoke.__name__, invoke.__doc__, invoke.__annotations__ = command.__name__, command.__doc__, annotations
        return invoke

    return decorate


def _option(field: FieldInfo) -> Any:
    if field.annotation is bool:
        return Annotated[bool | None, Parameter(negative="", help=describe(field))]
    return Annotated[str | None, Parameter(help=describe(field))]


def describe(field: FieldInfo) -> str:
    choices = f" One of: {', '.join(get_args(field.annotation))}." if get_origin(field.annotation) is Literal else ""
    shown = ",".join(map(str, field.default)) if isinstance(field.default, list) else field.default
    return f"{field.description}{choices}" + ("" if shown is None or shown is False else f" Default: {shown}.")


def _of_use(values: dict[str, Any], model: type[Options], common: list[str]) -> dict[str, Any]:
    """Every command accepts the file that describes a fit, and takes from it what applies."""
    known = {*ServeOptions.model_fields, *COMMON}
    wanted = {*model.model_fields, *common}
    if issubclass(model, ResultOptions) and values.keys() & (
        ServeOptions.model_fields.keys() - model.model_fields.keys()
    ):
        # The fit's input and output are not this command's, and what it needs of the fit is in the store.
        values, wanted = {"name": values.get("method")} | values, {"store", "json", *ResultOptions.model_fields}
    return {name: value for name, value in values.items() if name in wanted or name not in known}


def _from_file(config: Path) -> dict[str, Any]:
    """The options in a TOML file. Its paths start from the file's own folder."""
    values = _read_config(config)
    for name in {"source", "store", "output"} & set(values):
        if not isinstance(values[name], str):
            raise InputError(f"{config}: {name} must be a path or URL, in quotes.")
        if "://" not in values[name]:
            values[name] = os.path.join(config.parent, os.path.expanduser(values[name]))
    for name in {"labels", "supervise", "init"} & set(values):  # These may also name a column or a result.
        if isinstance(values[name], str) and "." in values[name] and (config.parent / values[name]).exists():
            values[name] = os.path.join(config.parent, values[name])
    return values


def _read_config(path: Path) -> dict[str, Any]:
    """The options in a TOML file."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot read this TOML file: {error}") from None
