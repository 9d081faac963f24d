import base64
import gzip
import json

import numpy as np

from mfpipe.io.labels import Labels
from mfpipe.io.writers.output_table import Kept, OutputTable
from mfpipe.report import map_data
from mfpipe.report.sampling import draw_rows

N = 60_000
POINTS, FRAME = np.random.default_rng(0).random((N, 2)), np.array([[0, 0], [8.0, 8]])


def table(points, **columns):
    def blocks(values):
        return lambda block: values[block * 7000 :][:7000]

    kept = {title: Kept(blocks(cells), None) for title, cells in columns.items()}
    return OutputTable("t", N, 9, ["x", "y"], blocks(points), kept=kept)


def test_rare_labels_rare_kept_values_and_lonely_rows_stay():
    points, rare = POINTS.copy(), np.arange(N) % 2000
    points[5], points[6] = 7, np.nan
    labels = Labels((rare == 1).astype(np.int32), ["usual", "rare"])
    site = np.where(rare == 2, "far", "near").astype("T")
    drawn = draw_rows(table(points, site=site), labels, FRAME, 2000, always=np.array([9]))
    assert len(drawn.numbers) == 2000
    assert {5, 9, *np.flatnonzero((rare == 1) | (rare == 2))} <= set(drawn.numbers) - {6}
    np.testing.assert_array_equal(drawn.points, points[drawn.numbers])
    assert drawn.kept["site"] == site[drawn.numbers].tolist()


def test_text_is_cut_until_the_page_is_small_enough(monkeypatch):
    monkeypatch.setattr(map_data, "MOST_BYTES", 100_000)
    texts = np.array([np.random.default_rng(at).bytes(100).hex() for at in range(2000)] * 30, "T")
    drawn = draw_rows(table(POINTS, text=texts), None, FRAME, 2000, always=np.arange(2000))
    found = map_data.map_data(drawn, [], None, (), {}, FRAME, to_scale=True)
    assert len(packed := base64.b64decode(found.encoded)) <= 100_000
    assert 30 < found.n_characters < 200
    assert json.loads(gzip.decompress(packed))["texts"][0]["cells"][7] == texts[7][: found.n_characters]
