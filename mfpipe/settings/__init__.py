"""Every option, declared once. The command line, TOML files, Python and Prefect's form all come from here."""

from mfpipe.settings.base import DEFAULT_STORE, Options, Resources, flag, readable
from mfpipe.settings.commands import (
    SCORE_NEIGHBORS,
    ClusterOptions,
    CompareOptions,
    DemoOptions,
    EvaluateOptions,
    ExplainOptions,
    ExploreOptions,
    GcOptions,
    ReportOptions,
    ResultOptions,
    SampleOptions,
    ScoreOptions,
    ServeOptions,
    TransformOptions,
    UpdateOptions,
)
from mfpipe.settings.fit import LEAST_RIDGE, STARTS, ClusterChoice, MethodName, Settings
from mfpipe.settings.inputs import BIT_METRICS, GraphOptions, InputOptions, PrepareOptions

__all__ = [
    "BIT_METRICS",
    "DEFAULT_STORE",
    "LEAST_RIDGE",
    "SCORE_NEIGHBORS",
    "STARTS",
    "ClusterChoice",
    "ClusterOptions",
    "CompareOptions",
    "DemoOptions",
    "EvaluateOptions",
    "ExplainOptions",
    "ExploreOptions",
    "GcOptions",
    "GraphOptions",
    "InputOptions",
    "MethodName",
    "Options",
    "PrepareOptions",
    "ReportOptions",
    "Resources",
    "ResultOptions",
    "SampleOptions",
    "ScoreOptions",
    "ServeOptions",
    "Settings",
    "TransformOptions",
    "UpdateOptions",
    "flag",
    "readable",
]
