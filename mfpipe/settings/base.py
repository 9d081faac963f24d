"""What all options share: their types, their checking, and where the work runs."""

import difflib
import os
from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    ValidationError,
)

from mfpipe.errors import InputError

DEFAULT_STORE = "mfpipe.zarr"

Count = Annotated[int, Field(gt=0, lt=2**31)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


def flag(option: str) -> str:
    """An option as the command line spells it."""
    return "--" + option.replace("_", "-")


def readable(n_bytes: float) -> str:
    """A size as --memory takes it."""
    return ByteSize(n_bytes).human_readable(separator=" ")


def _listed(names: Any) -> Any:
    """In Python, any collection will do, such as a DataFrame's columns."""
    names = names.split(",") if isinstance(names, str) else names
    return [str(name).strip() for name in names] if isinstance(names, Iterable) else names


Names = Annotated[list[str], BeforeValidator(_listed), Field(min_length=1)]


def _path_as_text(path: Any) -> Any:
    return os.fspath(path) if isinstance(path, os.PathLike) else path


PathOrName = Annotated[str, BeforeValidator(_path_as_text)]


def _address(scheduler: Any) -> Any:
    """In Python, a distributed.Client may stand for its scheduler."""
    return getattr(getattr(scheduler, "scheduler", None), "address", scheduler)


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @classmethod
    def parse(cls, options: dict[str, Any], filled_in: bool = False) -> Self:
        """Check options from a user. None stands for an option that was not given, and so does its default if a form
        has `filled_in` every field."""
        given = {name: value for name, value in options.items() if value is not None}
        if filled_in:
            defaults = {name: field.default for name, field in cls.model_fields.items()}
            given = {name: value for name, value in given.items() if value != defaults.get(name)}
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise InputError(cls._explain(error)) from None

    @property
    def changed(self) -> dict[str, Any]:
        """The options that are not at their defaults, as JSON. `exclude_defaults` misses a field with a serializer."""
        names = {name for name, field in type(self).model_fields.items() if getattr(self, name) != field.default}
        return self.model_dump(mode="json", include=names)

    @classmethod
    def _explain(cls, error: ValidationError) -> str:
        first, *others = error.errors()
        if not first["loc"]:
            return str(first["ctx"]["error"])
        name = str(first["loc"][0])
        if first["type"] == "extra_forbidden":
            alike = difflib.get_close_matches(name, cls.model_fields, n=1)
            return f"There is no option {name!r} here. " + (f"Did you mean {alike[0]!r}?" if alike else "Remove it.")
        reasons = [each["msg"].removeprefix("Input should be ") for each in (first, *others) if each["loc"][0] == name]
        return f"{flag(name)} cannot be {first['input']!r}. Expected: {', or '.join(reasons)}."


class Resources(Options):
    """Where the work runs. None of these changes the answer."""

    writes: ClassVar[bool] = False  # Whether the job makes something for the store to keep, and so needs its lease.

    memory: Annotated[ByteSize, Field(gt=0)] | None = Field(
        None,
        description="Memory budget of each process that does the work, such as 2GiB: this one, or each Dask worker. "
        "Default: 80% of what is available, or of a worker's own limit.",
    )
    workers: Count | None = Field(
        None, description="Threads of this process. A Dask worker keeps its own number. Default: all cores."
    )
    scheduler: Annotated[str, BeforeValidator(_address)] | None = Field(
        None, description="The address of a running Dask scheduler, such as tcp://host:8786. Default: run in process."
    )
