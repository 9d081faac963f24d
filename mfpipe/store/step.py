"""One step of a stage: for each block, the arrays that its task wrote and then a receipt that vouches for them."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from mfpipe.arrays import Array, Rows, buffers, from_counts, groups, run_of, stack
from mfpipe.store import cache
from mfpipe.store.encoding import Chunk, Segments, Stored, check_array, read_array, write_array, write_chunk
from mfpipe.store.files import DamageError, Files

# What a task returns: dense or sparse arrays, Segments and Chunks, which are stored, and JSON values, which go into
# the receipt.
type Outputs = dict[str, Any]
type Receipt = dict[str, Any]


@dataclass(frozen=True)
class Step:
    """An address, small enough to hand to any task."""

    files: Files
    path: str

    def write(self, block: int, outputs: Outputs) -> Receipt:
        receipt: Receipt = {"arrays": {}, "widths": {}, "facts": {}}
        for name, value in outputs.items():
            folder = f"{self.path}/{name}"
            value, bounds = (value.rows, value.bounds) if isinstance(value, Segments) else (value, None)
            if isinstance(value, Chunk):
                receipt["arrays"][name] = [write_chunk(self.files, folder, block, value)]
            elif isinstance(value, np.ndarray):
                receipt["arrays"][name] = [write_array(self.files, f"{folder}/{block}", value, bounds)]
            elif sp.issparse(value):
                receipt["arrays"][name] = self._write_sparse(f"{folder}/{block}", value, bounds)
                receipt["widths"][name] = int(value.shape[1])
            elif value is not None:
                receipt["facts"][name] = value.item() if isinstance(value, np.generic) else value
        self.files.save(self._receipt_path(block), receipt)
        return receipt

    def read(self, block: int, name: str, segment: int | None = None) -> Any:
        """An output of one block, or None if its task returned no such thing. Do not change what comes back."""
        receipt = self.receipt(block)
        if name not in receipt["arrays"]:
            return receipt["facts"].get(name)
        if segment is not None:
            return self._decode(receipt, name, segment)
        return cache.blocks.get((self, block, name), lambda: self._decode(receipt, name, None), _nbytes)

    def outputs(self, block: int, *names: str) -> list[Any]:
        """Several outputs of one block."""
        return [self.read(block, name) for name in names]

    def read_once(self, block: int, name: str) -> Any:
        """An array that will not be wanted again, and so is not cached."""
        return self._decode(self.receipt(block), name, None)

    def shape(self, block: int, name: str) -> list[int]:
        """Of an array, or of the stored values of sparse rows, without reading it."""
        return list(self.receipt(block)["arrays"][name][0]["shape"])

    def collect(self, name: str, n_blocks: int) -> list[Any]:
        """One output of every block."""
        return [self.read(block, name) for block in range(n_blocks)]

    def gather(self, name: str, starts: Array, ids: Array) -> Any:
        """The rows `ids` of an output whose block b holds the rows from `starts[b]`. Reads only the blocks needed."""
        owners = list(groups(run_of(starts, ids))) or [(0, ids)]
        taken = stack([self.read(block, name)[ids[at] - starts[block]] for block, at in owners])
        order = np.concatenate([at for _, at in owners])
        if (order[1:] > order[:-1]).all():
            return taken
        back = np.empty_like(order)
        back[order] = np.arange(len(order))
        return taken[back]

    def receipt(self, block: int) -> Receipt:
        return cache.blocks.get((self, block), lambda: self._load_receipt(block), _receipt_bytes)

    def remember(self, block: int, receipt: Receipt) -> None:
        """Note a receipt that a task handed back, to save reading it."""
        cache.blocks.put((self, block), receipt, _receipt_bytes(receipt))

    def finished(self) -> set[int]:
        return self.files.numbers(f"{self.path}/receipts")

    def digest(self, block: int) -> str:
        return hashlib.sha256(json.dumps(self.receipt(block)).encode()).hexdigest()

    def damage(self, block: int) -> str | None:
        """Read all that a block's task wrote, and name a file that is not whole, if there is one."""
        try:
            for parts in self._load_receipt(block)["arrays"].values():
                for stored in parts:
                    check_array(self.files, stored)
        except DamageError as damage:
            return damage.path
        return None

    def discard(self, block: int) -> None:
        """Make the block count as not done."""
        self.files.remove(self._receipt_path(block))

    def free(self, block: int | str = "", name: str | None = None) -> None:
        """Remove arrays that no task will read again: all, or those of one block or name. The blocks still count as
        done. Should they be wanted after all, they are found missing and made again."""
        for each in [name] if name else set(self.files.names(self.path)) - {"receipts"}:
            self.files.tidy(f"{self.path}/{each}/{block}")

    def _receipt_path(self, block: int) -> str:
        return f"{self.path}/receipts/{block}.json"

    def _load_receipt(self, block: int) -> Receipt:
        receipt = self.files.load(self._receipt_path(block))
        if receipt is None:
            raise DamageError(self._receipt_path(block), self.files.url)
        return dict(receipt)

    def _write_sparse(self, folder: str, rows: sp.csr_array, bounds: Array | None) -> list[Stored]:
        entries = None if bounds is None else rows.indptr[bounds].astype(np.int64)
        return [
            write_array(self.files, f"{folder}/values", rows.data, entries),
            write_array(self.files, f"{folder}/columns", rows.indices, entries),
            write_array(self.files, f"{folder}/counts", np.diff(rows.indptr), bounds),
        ]

    def _decode(self, receipt: Receipt, name: str, segment: int | None) -> Rows:
        parts = [read_array(self.files, stored, segment) for stored in receipt["arrays"][name]]
        return from_counts(parts[0], parts[1], parts[2], receipt["widths"][name]) if len(parts) > 1 else parts[0]


def _nbytes(rows: Rows) -> int:
    return sum(buffer.nbytes for buffer in buffers(rows))


def _receipt_bytes(receipt: Receipt) -> int:
    return 1000 + sum(600 + 80 * len(stored["crc32c"]) for parts in receipt["arrays"].values() for stored in parts)
