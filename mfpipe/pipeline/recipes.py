"""Which stages a job runs after `ingest`, given its settings."""

import dataclasses
import importlib.util
from collections.abc import Sequence

from mfpipe.errors import InputError
from mfpipe.execution import Stage
from mfpipe.execution.devices import find_device, names_gpu, require_pytorch
from mfpipe.io.extras import install_line
from mfpipe.methods import find_method
from mfpipe.settings import STARTS, ClusterChoice, GraphOptions, InputOptions, Settings, flag
from mfpipe.stages.input.input_order import in_input_order
from mfpipe.stages.input.partition import partition
from mfpipe.stages.input.prepare import prepare
from mfpipe.stages.layout.affinities import targets
from mfpipe.stages.layout.start import initial
from mfpipe.stages.neighbors.export import knn
from mfpipe.stages.neighbors.knn import neighbors
from mfpipe.stages.neighbors.precomputed import given_neighbors
from mfpipe.stages.neighbors.radius import within_radius
from mfpipe.stages.placement.assemble import extend
from mfpipe.stages.placement.result import result
from mfpipe.stages.quality.dimension import dimension

ALWAYS_USED = {
    "method",
    "name",
    "replace",
    "refit",
    "seed",
    "cluster",
    "resolution",
    "n_clusters",
    *InputOptions.model_fields,
}


def stages_of(settings: Settings) -> list[Stage]:
    method = find_method(settings.method)
    if method.needs_rows and settings.metric == "precomputed":
        raise InputError(f"--method {settings.method} needs the rows themselves, not --metric precomputed. Try isomap.")
    if settings.wants_clusters:
        require_clustering(settings.method, settings, has_labels=False)
    fitting = fitting_stages(settings.method)
    if settings.n_components == "auto":
        fitting.insert(int(method.searches), dimension)
    if settings.supervise and method.is_layout:
        fitting.insert(-2, targets)
    if settings.init not in STARTS and method.is_layout:
        fitting.insert(-1, initial)
    stages = [prepare, partition if method.searches else in_input_order, *fitting, extend, result]
    return _suited(stages, settings, f"--method {settings.method}")


def require_graph(method: str, what: str) -> None:
    if not find_method(method).searches:
        raise InputError(f"{what} needs a neighbour graph, and --method {method} makes none. Fit umap or isomap.")


def require_clustering(method: str, choice: ClusterChoice, has_labels: bool) -> None:
    require_graph(method, "Clustering")
    if has_labels and (choice.resolution or choice.n_clusters):
        raise InputError("--labels are spread in place of clusters, so leave out --resolution and --n-clusters.")
    if not (has_labels or choice.n_clusters or importlib.util.find_spec("graspologic_native")):
        raise InputError(f"Leiden needs graspologic-native. {install_line('cluster')}. Or pass --n-clusters.")


def fitting_stages(method: str) -> list[Stage]:
    *earlier, last = find_method(method).stages
    return [*earlier, dataclasses.replace(last, fits=True)]


def graph_stages(settings: GraphOptions) -> list[Stage]:
    return _suited([prepare, partition, neighbors, knn], settings, "the graph")


def dimension_stages(settings: GraphOptions) -> list[Stage]:
    return _suited([prepare, partition, neighbors, dimension], settings, "the dimension")


def search_stage(settings: GraphOptions) -> Stage:
    """The search for k neighbours: on a GPU if one is named, and otherwise on the CPU."""
    if not names_gpu(settings.device):
        return neighbors
    require_pytorch(settings.device)
    if not settings.scheduler:  # On a cluster only the workers need the GPU, and they are asked later.
        find_device(settings.device)
    from mfpipe.stages.neighbors.gpu_knn import gpu_neighbors

    return gpu_neighbors


def refuse_unused(settings: GraphOptions, stages: Sequence[Stage], job: str) -> None:
    used = ALWAYS_USED | {name for stage in stages for name in stage.options}
    if neighbors in stages:  # --device chose this search, though it is not in its key.
        used.add("device")
    for option in sorted(settings.model_fields_set - used):
        raise InputError(f"{flag(option)} has no effect on {job}. Leave it out.")


def _suited(stages: Sequence[Stage], settings: GraphOptions, job: str) -> list[Stage]:
    """Swap in the stages for this kind of graph, and refuse an option that none of them uses."""
    swaps = {}
    if settings.metric == "precomputed":
        swaps, job = {partition: in_input_order, neighbors: given_neighbors}, f"{job} with --metric precomputed"
    elif settings.radius and neighbors in stages:
        swaps, job = {neighbors: within_radius}, f"{job} with --radius"
    elif neighbors in stages:
        swaps = {neighbors: search_stage(settings)}
    suited = [swaps.get(stage, stage) for stage in stages]
    refuse_unused(settings, suited, job)
    return suited
