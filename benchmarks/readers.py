"""Each reader against its library's own plain read plus the ingest of a .npy file of as many bytes of values."""

import gzip
import json
import os
import shutil
import sys
import timeit
from functools import partial

import numpy as np

from benchmarks.harness import measure, report
from benchmarks.reader_samples import SAMPLES
from mfpipe.io.sources import open_source
from mfpipe.io.table import Table
from mfpipe.io.views import Copied
from mfpipe.settings import InputOptions

COLUMNS = 64
ROW_BYTES = {"csv": 700, "csv.gz": 700, "npz": 512, "sparse.h5ad": 512}  # Others: 4 * COLUMNS. Before compression.

# Both sides are timed inside their process, after their imports.
OURS = """
import json, sys, time
import dask.threaded, h5py, pyarrow.csv, pyarrow.parquet, zarr
from mfpipe.execution import Monitor
from mfpipe.io.sources import open_source
from mfpipe.pipeline.intake import take_in
from mfpipe.pipeline.runner import running
from mfpipe.settings import GraphOptions
from mfpipe.store import Store
settings = GraphOptions()
with running(Store.at(sys.argv[2]), settings, Monitor()) as runner:
    started = time.perf_counter()
    take_in(runner, open_source(sys.argv[1], settings), settings)
    print(time.perf_counter() - started)
"""
PLAIN = """
import sys, time
import h5py, pyarrow.csv, pyarrow.parquet, scipy.sparse, zarr
path, started = sys.argv[1], time.perf_counter()
{}
print(time.perf_counter() - started)
"""
PLAIN_READS = {
    "h5": "h5py.File(path)['x'][:]",
    "zarr": "zarr.open(path, mode='r')[:]",
    "h5ad": "file = h5py.File(path); file['X'][:], file['obs/_index'].asstr()[:]",
    "sparse.h5ad": "file = h5py.File(path); [part[:] for part in file['X'].values()], file['obs/_index'].asstr()[:]",
    "parquet": "pyarrow.parquet.read_table(path)",
    "list.parquet": "pyarrow.parquet.read_table(path)",
    "csv": "pyarrow.csv.read_csv(path)",
    "csv.gz": "pyarrow.csv.read_csv(path)",
    "npz": "scipy.sparse.load_npz(path)",
}


def write(kind, path, rows):
    import h5py
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet
    import scipy.sparse as sp
    import zarr

    if kind in ("npz", "sparse.h5ad"):
        columns = np.tile(np.arange(COLUMNS, dtype=np.int32) * 30, (len(rows), 1))
        columns += np.random.default_rng(1).integers(30, size=columns.shape, dtype=np.int32)
        ends = np.arange(len(rows) + 1, dtype=np.int32) * COLUMNS
        rows = sp.csr_array((rows.ravel(), columns.ravel(), ends), shape=(len(rows), 30 * COLUMNS))
    if kind == "npz":
        sp.save_npz(path, rows)
    elif kind == "zarr":
        zarr.create_array(path, data=rows, chunks=(2**14, COLUMNS))
    elif kind == "h5":
        with h5py.File(path, "w") as file:
            file["x"] = rows
    elif kind.endswith("h5ad"):
        with h5py.File(path, "w") as file:
            if sp.issparse(rows):
                file.update({f"X/{part}": getattr(rows, part) for part in ("data", "indices", "indptr")})
                file["X"].attrs.update({"encoding-type": "csr_matrix", "shape": rows.shape})
            else:
                file["X"] = rows
            for frame, size in zip(("obs", "var"), rows.shape, strict=True):
                file[f"{frame}/_index"] = np.array([f"{frame}{at}" for at in range(size)], h5py.string_dtype())
                file[frame].attrs["_index"] = "_index"
    elif kind == "list.parquet":
        pyarrow.parquet.write_table(pa.table({"v": pa.FixedSizeListArray.from_arrays(rows.ravel(), COLUMNS)}), path)
    else:
        table = pa.table({f"c{at}": rows[:, at] for at in range(COLUMNS)})
        if kind == "parquet":
            pyarrow.parquet.write_table(table, path)
        elif kind == "csv":
            pyarrow.csv.write_csv(table, path)
        else:
            with gzip.open(path, "wb", compresslevel=1) as file:
                pyarrow.csv.write_csv(table, file)


def ingest(bench, path):
    shutil.rmtree(bench.store, ignore_errors=True)
    measured = measure([sys.executable, "-c", OURS, path, bench.store])
    shutil.rmtree(bench.store)
    return json.loads(measured.stdout), measured.peak_bytes / 2**20


def compare(bench, kind, n_bytes):
    """Our seconds and peak MiB, the plain read's seconds, and those of the .npy ingest."""
    n_rows = n_bytes // ROW_BYTES.get(kind, 4 * COLUMNS)
    rows = np.random.default_rng(0).standard_normal((n_rows, COLUMNS), np.float32)
    path, npy = bench.scratch / f"reader.{kind}", bench.scratch / "reader.npy"
    write(kind, path, rows)
    # Text is read as float64, and a sparse entry is 8 bytes too. The division keeps it from fitting in float32.
    np.save(npy, rows.astype(np.float64) / 3 if kind in ROW_BYTES else rows)
    del rows
    os.sync()
    plain = json.loads(measure([sys.executable, "-c", PLAIN.format(PLAIN_READS[kind]), path]).stdout)
    figures = *ingest(bench, path), plain, ingest(bench, npy)[0]
    npy.unlink()
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    return figures


def readers(bench, n_bytes=10**9, kinds=tuple(PLAIN_READS)):
    report("input", "mfpipe", "plain read", ".npy ingest", "ratio", "peak at a quarter of the size", "peak")
    for kind in kinds:
        small_peak = compare(bench, kind, n_bytes // 4)[1]
        ours, peak, plain, npy = compare(bench, kind, n_bytes)
        times = (f"{seconds:.2f} s" for seconds in (ours, plain, npy))
        report(kind, *times, f"{ours / (plain + npy):.2f}", f"{small_peak:,.0f} MiB", f"{peak:,.0f} MiB")


def more_readers(bench, scale=1.0):
    """The single-cell, vector and table formats. A process would take longer to start than to read these files, so
    all run in this one, and each figure is the better of two."""
    report("input", "size", "mfpipe's reader", "library", "ratio", "library's call")
    for name, (n_rows, write_sample, call, plain_read) in SAMPLES.items():
        path = bench.scratch / name
        write_sample(path, int(n_rows * scale))
        ours, plain = (min(timeit.repeat(partial(read, path), number=1, repeat=2)) for read in (drain, plain_read))
        files = [file for file in path.rglob("*") if file.is_file()] if path.is_dir() else [path]
        size = sum(file.stat().st_size for file in files) / 2**20
        report(name, f"{size:,.0f} MiB", f"{ours:.2f} s", f"{plain:.2f} s", f"{ours / plain:.2f}", call)
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def drain(path):
    """Read all rows and ids, and store none."""
    for shard in open_source(path, InputOptions()).shards:
        for _ in (Copied(shard) if isinstance(shard, Table) else shard).batches():
            pass


BENCHMARKS = [readers, more_readers]
