"""The options of the commands other than `run`."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, create_model

from mfpipe.settings.base import Count, Options, Resources
from mfpipe.settings.fit import ClusterChoice, MethodName, Settings
from mfpipe.settings.inputs import LABELS, InputOptions

SCORE_NEIGHBORS = 12  # One k for all methods, so that their scores can be compared.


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


class ReportOptions(EvaluateOptions):
    new: str | None = Field(None, description="A file of new rows, to place and draw over the fitted ones on the page.")


class ClusterOptions(ClusterChoice, ResultOptions):
    writes = True

    labels: str | None = Field(
        None, description="A column, key or file with labels for some rows, to spread to all in place of clusters."
    )
    seed: int = Field(0, ge=0, lt=2**31, description="Seed of every random choice.")


class ExplainOptions(ResultOptions):
    top: Annotated[int, Field(ge=1, le=1000)] = Field(10, description="Columns to list for each axis and cluster.")


class ExploreOptions(ResultOptions):
    labels: str | None = Field(None, description=LABELS + " Default: the fit's.")
    port: int = Field(0, ge=0, lt=2**16, description="The port on 127.0.0.1 to listen on. 0 takes any that is free.")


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
