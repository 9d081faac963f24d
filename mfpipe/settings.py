"""Every option, declared once. The command line, TOML files, Python and Prefect's form all come from here."""

import difflib
import os
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    ValidationError,
    create_model,
    field_serializer,
)

from mfpipe.errors import InputError

DEFAULT_STORE = "mfpipe.zarr"
SCORE_NEIGHBORS = 12  # One k for all methods, so that their scores can be compared.

# The registry: each name is a module in mfpipe.methods, with "_" for "-".
MethodName = Literal[
    "isomap",
    "lle",
    "modified-lle",
    "hessian-lle",
    "ltsa",
    "laplacian",
    "diffusion",
    "pca",
    "classical-mds",
    "umap",
    "tsne",
    "autoencoder",
    "vae",
    "contrastive",
    "normalizing-flow",
]

LABELS = "A column, key or file of labels, for scores and colour. It is not embedded."

LEAST_RIDGE = 1e-12  # A smaller one is lost in the rounding of a Gram matrix.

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


def _yes_or_no(answer: Any) -> Any:
    """Python and TOML may give a boolean, and the command line its name."""
    return {"true": "yes", "false": "no"}.get(str(answer).lower(), answer)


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


class InputOptions(Resources):
    """How an input is read."""

    key: str | None = Field(None, description="Which array of an HDF5, Zarr or AnnData input, such as obsm/X_pca.")
    columns: Names | None = Field(
        None, description="Which columns to embed, separated by commas. Default: the numeric ones, less any index."
    )
    id_column: str | None = Field(None, description="The column that names each row. It is copied to the output.")
    keep: Names | None = Field(
        None, description="Columns to copy into every table output and the report, without embedding them."
    )
    categorical: Names | None = Field(
        None, description="Columns that hold categories. Each category becomes a column of 0 and 1."
    )
    transpose: bool = Field(False, description="The input's columns are the samples, as when genes are its rows.")
    delimiter: str | None = Field(
        None,
        min_length=1,
        description="Text tables: the character between fields, or 'tab' or 'space'. Default: from the file.",
    )
    header: Annotated[Literal["auto", "yes", "no"], BeforeValidator(_yes_or_no)] = Field(
        "auto", description="Text tables: whether the first row names the columns."
    )
    labels: Annotated[str, BeforeValidator(_path_as_text)] | None = Field(None, description=LABELS)
    invalid: Literal["error", "skip", "impute"] = Field(
        "error",
        description="What to do with a row that holds NaN or infinity: stop, give it NaN coordinates, or fill those "
        "cells in with their columns' means.",
    )
    block_rows: Count | None = Field(None, description="Rows in a block. Default: from the input's shape.")

    @property
    def text_columns(self) -> list[str]:
        """The columns that are read as text, beside the numbers."""
        return list(dict.fromkeys([*(self.keep or ()), *(self.categorical or ())]))


class PrepareOptions(InputOptions):
    """What is done to the columns first, in this order. It is learnt from the input, and done again to new rows."""

    periodic: Names | None = Field(
        None, description="Columns that hold angles, or 'all'. Each becomes its sine and its cosine."
    )
    period: Positive | None = Field(
        None, description="A full turn of the --periodic columns, such as 360, or 24 for hours. Default: 2π."
    )
    normalize: Literal["auto", "none", "counts", "tfidf"] = Field(
        "auto",
        description="'counts' gives rows equal totals and takes log1p. For raw counts in a single-cell format, 'auto' "
        "means 'counts', --top-columns 2000 and --pca 50. For any other input it means 'none'.",
    )
    top_columns: Count | Literal["highly_variable"] | None = Field(
        None,
        description="Use only this many of the most variable columns, or those that an AnnData input marks as "
        "'highly_variable'.",
    )
    scale: Literal["none", "standard", "robust"] | None = Field(
        None,
        description="Divide each column by its standard deviation, or by its interquartile range. Default: 'none', but "
        "a table in which one or two columns drown the rest is refused.",
    )

    def model_post_init(self, context: Any) -> None:
        if self.period and not self.periodic:
            raise InputError("--period needs --periodic, which names the columns that hold angles.")
        if both := sorted({*(self.periodic or ())} & {*(self.categorical or ())}):
            raise InputError(f'"{both[0]}" is in both --periodic and --categorical. Take it out of one.')
        if self.normalize in ("counts", "tfidf") and (self.periodic or self.categorical):
            other = "--periodic" if self.periodic else "--categorical"
            raise InputError(f"--normalize {self.normalize} needs every column to be a count, so leave out {other}.")


BIT_METRICS = ("jaccard", "hamming")


class GraphOptions(PrepareOptions):
    """How the neighbour graph is made."""

    n_neighbors: Count | None = Field(
        None,
        description="Neighbours of each row, not counting itself. Default: 12, but 15 for UMAP, and for t-SNE "
        "three times the perplexity.",
    )
    radius: Positive | None = Field(None, description="Link all rows within this distance, in place of --n-neighbors.")
    pca: Count | None = Field(None, description="First reduce the columns to this many principal components.")
    metric: Literal["euclidean", "cosine", "correlation", "manhattan", "jaccard", "hamming", "precomputed"] = Field(
        "euclidean",
        description="The distance between rows. 'jaccard' and 'hamming' compare bits, which a uint8 array may hold "
        "packed. With 'precomputed', the input is a square matrix of distances.",
    )
    recall: float = Field(
        0.95, gt=0, le=1, description="Least measured share of true neighbours found. 1 is exact search."
    )
    seed: int = Field(0, ge=0, lt=2**31, description="Seed of every random choice.")
    device: str = Field(
        "auto",
        pattern=r"^(auto|cpu|mps|(cuda|xpu)(:\d{1,2})?)$",
        description="Where to search for neighbours and train networks: cpu, or a GPU such as cuda, cuda:1, mps or "
        "xpu. 'auto' searches on the CPU, and trains on a GPU if there is one.",
    )

    @field_serializer("n_neighbors")
    def _or_usual(self, given: Any) -> Any:
        return given or self._usual_neighbors()

    def _usual_neighbors(self) -> int:
        return 12

    def model_post_init(self, context: Any) -> None:
        super().model_post_init(context)
        if self.metric in ("precomputed", *BIT_METRICS):
            self._refuse_preparation()
        if self.radius and "n_neighbors" in self.model_fields_set:
            raise InputError("Pass --radius or --n-neighbors, not both.")

    def _refuse_preparation(self) -> None:
        """Distances and bits would no longer be what the metric takes them for."""
        asked = {
            "--pca": self.pca,
            "--periodic": self.periodic,
            "--top-columns": self.top_columns,
            f"--normalize {self.normalize}": self.normalize in ("counts", "tfidf"),
            f"--scale {self.scale}": self.scale in ("standard", "robust"),
            "--invalid impute": self.invalid == "impute",
            "--categorical": self.categorical and self.metric == "precomputed",
        }
        for option in (option for option, is_given in asked.items() if is_given):
            clash = f"--metric {self.metric} compares bits, but {option} gives real numbers"
            if self.metric == "precomputed":
                clash = f"{option} needs rows, but --metric precomputed gives distances"
            raise InputError(f"{clash}. Leave one of them out.")


class Settings(GraphOptions):
    """Everything that a fit can be told."""

    method: MethodName = Field("isomap", description="The embedding method.")
    name: str | None = Field(
        None, pattern=r"^\w[\w.-]{0,99}$", description="The result's name in the store. Default: the method."
    )
    replace: bool = Field(False, description="Replace a result that was fitted on another source.")
    n_components: Count | Literal["auto"] = Field(
        2, description="Coordinates for each row, or 'auto' for the intrinsic dimension."
    )
    fit_rows: Annotated[int, Field(ge=2)] | None = Field(
        None, description="Fit on a random sample of this many rows, and place the others as if they were new."
    )
    disconnected: Literal["keep", "largest", "error"] = Field(
        "keep", description="If the graph falls into pieces: embed them all, embed only the largest, or stop."
    )
    n_landmarks: Annotated[int, Field(ge=2)] | Literal["all"] = Field(
        256,
        description="Isomap and MDS: at most this many landmarks in each piece, or 'all' for the exact method.",
    )
    solver: Literal["auto", "direct", "iterative"] = Field(
        "auto", description="Eigensolves: factor the matrix, or do without a factor. 'auto' chooses from the graph."
    )
    reg: Annotated[float, Field(ge=LEAST_RIDGE, le=1 / LEAST_RIDGE)] | Literal["auto"] = Field(
        "auto",
        description="Eigenvector methods: 'auto' suits the data's noise and density, and may fit local means of the "
        "rows. A number gives the textbook method, and is the ridge of LLE as a share of the local Gram trace.",
    )

    weights: Literal["binary", "heat"] = Field("binary", description="Laplacian eigenmaps: the weight of an edge.")
    bandwidth: Positive | Literal["auto"] = Field(
        "auto", description="Heat weights are exp(-(distance / bandwidth)²). 'auto' follows the local density."
    )
    alpha: float = Field(1.0, ge=0, le=1, description="Diffusion maps: how far to discount the density of the sample.")
    diffusion_time: float = Field(
        1.0, ge=0, allow_inf_nan=False, description="Diffusion maps: steps of the random walk."
    )
    min_dist: float = Field(0.1, ge=0, le=1, description="UMAP: how tightly neighbours may be packed.")
    perplexity: Annotated[float, Field(gt=1, le=300)] | None = Field(
        None, description="t-SNE: the effective number of neighbours. Default: 30, or a third of --n-neighbors."
    )
    max_steps: Count = Field(10_000, description="Neural methods: the most batches to train on.")

    def _usual_neighbors(self) -> int:
        return {"umap": 15, "tsne": round(3 * (self.perplexity or 30))}.get(self.method, 12)

    def model_post_init(self, context: Any) -> None:
        super().model_post_init(context)
        if self.fit_rows and self.metric == "precomputed":
            raise InputError("--fit-rows cannot sample a precomputed graph. Leave one of them out.")
        most, wanted = self.n_landmarks, self.n_components
        if self.method == "tsne" and wanted not in (1, 2, 3):
            raise InputError(f"t-SNE takes at most 3 components, so not {wanted!r}. Use --method umap for more.")
        if (
            self.method in ("isomap", "classical-mds")
            and isinstance(most, int)
            and isinstance(wanted, int)
            and most <= wanted
        ):
            raise InputError(f"--n-components {wanted} needs --n-landmarks {wanted + 1} or more.")

    @property
    def result_name(self) -> str:
        return self.name or self.method


class UpdateOptions(Settings):
    refit: bool = Field(False, description="Fit again on all shards, and turn the result onto the earlier coordinates.")


class ServeOptions(UpdateOptions):
    cron: str | None = Field(None, description='When to run, in UTC. "0 2 * * *" is 02:00 each night.')


class ResultOptions(Resources):
    """Which result to read."""

    name: str | None = Field(None, description="The result's name. Needed only if the store has several.")


class TransformOptions(ResultOptions, InputOptions):
    """How new rows are read. The fit's own key, columns and --invalid apply unless these are given."""


class SampleOptions(ResultOptions):
    rows: Count = Field(1000, description="How many rows to generate.")
    seed: int = Field(0, ge=0, lt=2**31, description="Seed of the draw.")


class ScoreOptions(Resources):
    score_neighbors: Count = Field(
        SCORE_NEIGHBORS, description="Neighbours that the scores look at, whatever the fit's --n-neighbors."
    )


class EvaluateOptions(ResultOptions, ScoreOptions):
    labels: str | None = Field(None, description=LABELS + " Default: the fit's.")


def _several(values: Any) -> Any:
    values = values.split(",") if isinstance(values, str) else values
    return list(dict.fromkeys(values)) if isinstance(values, Iterable) else [values]


Several = BeforeValidator(_several)

# The options of a fit, of which three take lists.
CompareOptions: Any = create_model(
    "CompareOptions",
    __base__=Settings,
    method=(
        Annotated[list[MethodName], Several],
        Field(["isomap", "lle", "laplacian", "pca"], description="Methods, separated by commas."),
    ),
    n_neighbors=(
        Annotated[list[Count], Several],
        Field([8, 12, 20], description="Values of k, separated by commas."),
    ),
    seed=(
        Annotated[list[Annotated[int, Field(ge=0, lt=2**31)]], Several],
        Field([0, 1], description="Seeds, separated by commas."),
    ),
)


class GcOptions(Options):
    dry_run: bool = Field(False, description="Only list what would be freed.")


class DemoOptions(Options):
    rows: int = Field(50_000, ge=500, le=5_000_000, description="Rows on the roll.")
    method: MethodName = Field("isomap", description="The embedding method.")
