"""A file in each format of `more_readers`, and how the format's usual library reads it to an array."""

import gzip
import json
from importlib import import_module as lib

import numpy as np
import scipy.io
import scipy.sparse as sp

GENES, PER_CELL, WIDTH = 20_000, 1000, 128


def counts(n):
    rng, step = np.random.default_rng(0), GENES // PER_CELL
    genes = np.arange(PER_CELL) * step + rng.integers(step, size=(n, PER_CELL))
    values = rng.geometric(0.5, n * PER_CELL).astype(np.int32)
    return sp.csr_array((values, genes.ravel(), np.arange(n + 1) * PER_CELL), shape=(n, GENES))


def vectors(n, width=WIDTH):
    return np.random.default_rng(0).standard_normal((n, width), np.float32)


def as_text(n, separator):
    return [separator.join(map(str, row)) for row in vectors(n).astype(float).round(5).tolist()]


def names(prefix, n):
    return [f"{prefix}{at}" for at in range(n)]


def lists(n):
    pa = lib("pyarrow")
    return pa.ListArray.from_arrays(np.arange(n + 1, dtype=np.int32) * WIDTH, vectors(n).ravel())


def write_mtx(path, n):
    scipy.io.mmwrite(path, counts(n))


def write_tenx(path, n):
    path.mkdir()
    with gzip.open(path / "matrix.mtx.gz", "wb", compresslevel=1) as file:
        scipy.io.mmwrite(file, counts(n).T)
    features = [f"{name}\t{name}\tGene Expression" for name in names("gene", GENES)]
    for name, lines in {"barcodes": names("cell", n), "features": features}.items():
        (path / f"{name}.tsv.gz").write_bytes(gzip.compress("\n".join(lines).encode()))


def write_tenx_hdf5(path, n):
    matrix, genes = counts(n), names("gene", GENES)
    texts = {"barcodes": names("cell", n), "features/id": genes, "features/name": genes}
    texts |= {"features/feature_type": ["Gene Expression"] * GENES, "features/genome": ["GRCh38"] * GENES}
    with lib("h5py").File(path, "w") as file:
        file.update({f"matrix/{key}": np.array(each, "S") for key, each in texts.items()})
        file["matrix/shape"] = GENES, n
        for part in ("data", "indices", "indptr"):
            values = getattr(matrix, part)
            chunks = (min(80_000, len(values)),)
            file.create_dataset(f"matrix/{part}", data=values, chunks=chunks, compression=1, shuffle=True)


def write_loom(path, n):
    with lib("h5py").File(path, "w") as file:
        file.create_dataset("matrix", data=counts(n).T.astype("f4").toarray(), chunks=(64, 64), compression=1)
        file.update({"row_attrs/Gene": names("gene", GENES), "col_attrs/CellID": names("cell", n)})


def read_loom(path):
    with lib("h5py").File(path) as file:
        return sp.csr_array(file["matrix"][:].T)


def write_words(path, n):
    path.write_text(f"{n} {WIDTH}\n" + "".join(f"w{at} {row} \n" for at, row in enumerate(as_text(n, " "))))


def read_words(path):
    return lib("pandas").read_csv(path, sep=" ", skiprows=1, header=None, quoting=3, index_col=0).to_numpy()


def write_fvecs(path, n):
    np.hstack([np.full((n, 1), WIDTH, np.int32), vectors(n).view(np.int32)]).tofile(path)


def write_fbin(path, n):
    path.write_bytes(np.array([n, WIDTH], "<u4").tobytes() + vectors(n).tobytes())


def write_safetensors(path, n):
    lib("safetensors.numpy").save_file({"x": vectors(n)}, path)


def write_feather(path, n):
    lib("pyarrow.feather").write_feather(lib("pyarrow").table({"v": lists(n)}), path)


def write_json_lines(path, n):
    path.write_text("".join(f'{{"id": {at}, "v": [{row}]}}\n' for at, row in enumerate(as_text(n, ", "))))


def write_xlsx(path, n):
    lib("pandas").DataFrame(vectors(n, 20), columns=names("c", 20)).to_excel(path, index=False)


def write_delta(path, n):
    lib("deltalake").write_deltalake(path, lib("pyarrow").table({"v": lists(n)}))


def write_spark(path, n):
    pa = lib("pyarrow")
    fields = [np.ones(n, np.int8), pa.nulls(n, pa.int32()), pa.nulls(n, pa.list_(pa.int32())), lists(n)]
    column = pa.StructArray.from_arrays(fields, ["type", "size", "indices", "values"])
    lib("pyarrow.parquet").write_table(pa.table({"features": column}), path)


def write_brackets(path, n):
    path.write_text("id,v\n" + "".join(f'{at},"[{row}]"\n' for at, row in enumerate(as_text(n, ", "))))


def read_brackets(path):
    return np.array(lib("pandas").read_csv(path)["v"].map(json.loads).tolist())


# For each file: its rows, its writer, and the library's call, in words and in code.
SAMPLES = {
    "x.mtx": (8000, write_mtx, "scipy.io.mmread, tocsr", lambda path: scipy.io.mmread(path, spmatrix=False).tocsr()),
    "10x": (5000, write_tenx, "scanpy.io.read_10x_mtx", lambda path: lib("scanpy.io").read_10x_mtx(path)),
    "10x.h5": (20_000, write_tenx_hdf5, "scanpy.io.read_10x_h5", lambda path: lib("scanpy.io").read_10x_h5(path)),
    "x.loom": (2000, write_loom, "h5py, csr_array", read_loom),
    "x.vec": (30_000, write_words, "pandas.read_csv", read_words),
    "x.fvecs": (
        500_000,
        write_fvecs,
        "numpy.fromfile",
        lambda path: np.fromfile(path, "f4").reshape(-1, WIDTH + 1)[:, 1:].copy(),
    ),
    "x.fbin": (500_000, write_fbin, "numpy.fromfile", lambda path: np.fromfile(path, "f4", offset=8)),
    "x.safetensors": (
        500_000,
        write_safetensors,
        "safetensors.numpy.load_file",
        lambda path: lib("safetensors.numpy").load_file(path),
    ),
    "x.feather": (
        500_000,
        write_feather,
        "pyarrow.feather.read_table",
        lambda path: lib("pyarrow.feather").read_table(path),
    ),
    "x.jsonl": (50_000, write_json_lines, "pyarrow.json.read_json", lambda path: lib("pyarrow.json").read_json(path)),
    "x.xlsx": (10_000, write_xlsx, "pandas.read_excel, with openpyxl", lambda path: lib("pandas").read_excel(path)),
    "delta": (
        200_000,
        write_delta,
        "DeltaTable.to_pyarrow_table",
        lambda path: lib("deltalake").DeltaTable(path).to_pyarrow_table(engine="datafusion"),
    ),
    "spark.parquet": (
        200_000,
        write_spark,
        "pyarrow.parquet.read_table",
        lambda path: lib("pyarrow.parquet").read_table(path),
    ),
    "brackets.csv": (30_000, write_brackets, "pandas.read_csv, json.loads", read_brackets),
}
