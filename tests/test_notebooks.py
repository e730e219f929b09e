import shutil
from pathlib import Path

import pytest

nbclient = pytest.importorskip("nbclient", reason="install the extra `dev` to run the notebooks")
nbformat = pytest.importorskip("nbformat")

FOLDER = Path(__file__).parents[1] / "notebooks"
PICTURES = {"asking-questions": 0, "seeing-a-recipe": 4, "hard-negatives": 2}


def test_every_notebook_is_run_here():
    assert {path.stem for path in FOLDER.glob("*.ipynb")} == PICTURES.keys()


@pytest.mark.xdist_group("demo")
@pytest.mark.parametrize("name", PICTURES)
def test_a_notebook_stores_no_output_and_runs_on_the_demo_data(name, demo_index, tmp_path, monkeypatch):
    notebook = nbformat.read(FOLDER / f"{name}.ipynb", as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in cells)

    shutil.copytree(demo_index, tmp_path / "framedex-demo/index", symlinks=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    client = nbclient.NotebookClient(notebook, timeout=120)
    client.create_kernel_manager().transport = "ipc"
    client.execute(cleanup_kc=True)

    outputs = [output for cell in cells for output in cell.outputs]
    assert sum("image/png" in output.get("data", ()) for output in outputs) == PICTURES[name]
