"""The store: checkpoints and named results, as Zarr v3 arrays and JSON. docs/store.md gives the format."""

from mfpipe.store.checkpoint import Checkpoint
from mfpipe.store.encoding import Chunk, Segments
from mfpipe.store.files import DamageError
from mfpipe.store.root import Store
from mfpipe.store.step import Outputs, Step

__all__ = ["Checkpoint", "Chunk", "DamageError", "Outputs", "Segments", "Step", "Store"]
