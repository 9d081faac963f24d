import pytest
from jupyter_client.manager import run_kernel

CELL = """
import mfpipe
mfpipe.api.notebooks.REDRAW_SECONDS = 0
result = mfpipe.embed(mfpipe.datasets.swiss_roll(500)[0], method="pca", store="<b>store")
display(result.plot())
result
"""


@pytest.mark.slow
def test_a_real_kernel_shows_a_progress_bar_a_picture_and_a_table():
    messages = []
    with run_kernel() as kernel:
        kernel.execute_interactive("import mfpipe.api.notebooks", timeout=60)
        assert kernel.execute_interactive(CELL, output_hook=messages.append, timeout=120)["content"]["status"] == "ok"
    shown = [(message["msg_type"], message["content"]["data"]) for message in messages if "data" in message["content"]]
    assert [kind for kind, _ in shown if kind != "update_display_data"] == ["display_data"] * 2 + ["execute_result"]
    assert "<progress" in shown[1][1]["text/html"]
    assert "image/png" in shown[-2][1]
    assert "500 rows by 3 columns" in shown[-1][1]["text/html"]
    assert "&lt;b&gt;store" in shown[-1][1]["text/html"]
