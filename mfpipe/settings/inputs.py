"""The options that lead from an input to its neighbour graph."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_serializer

from mfpipe.errors import InputError
from mfpipe.settings.base import Count, Names, PathOrName, Positive, Resources

LABELS = "A column, key or file of labels, for scores and colour. It is not embedded."


def _yes_or_no(answer: Any) -> Any:
    """Python and TOML may give a boolean, and the command line its name."""
    return {"true": "yes", "false": "no"}.get(str(answer).lower(), answer)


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
    labels: PathOrName | None = Field(None, description=LABELS)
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

    @property
    def label_columns(self) -> list[str]:
        """The columns that hold labels, if the input has such columns. They are not embedded."""
        return [self.labels] if self.labels else []

    @property
    def other_inputs(self) -> dict[str, str]:
        """The options that may name a file to read, beside the input. No output may replace one."""
        return {"labels": self.labels} if self.labels else {}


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
        super().model_post_init(context)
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

    writes = True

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
