"""Classical MDS (Torgerson, 1952) through landmarks: Isomap with straight lines for its paths."""

from mfpipe.arrays import Array
from mfpipe.methods.method import Method
from mfpipe.stages.input.input_order import one_piece
from mfpipe.stages.mds.nystrom import mds_stages, place_by_landmarks
from mfpipe.stages.mds.straight_lines import StraightLines, landmarks
from mfpipe.stages.placement.model import Model, NewRows


def place(model: Model, new_rows: NewRows) -> Array:
    lines = StraightLines(model["landmarks"], model.cells)
    return place_by_landmarks(model, lines, lines.to_rows(new_rows.points.rows), new_rows.piece)


METHOD = Method((one_piece, landmarks, *mds_stages("landmarks", StraightLines)), place)
