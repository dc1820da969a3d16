"""Packs, the capture cache and the commands around them."""

import json
import random
import shutil
import zipfile

import numpy as np
import pytest

from kreg.capture import tensorflow as tf
from kreg.capture.models import DEFAULT_PACK, open_model
from kreg.cases.supply import CaseSupply
from kreg.core.errors import KregError
from kreg.core.files import DATA
from kreg.frameworks.formats import identify
from kreg.store.pack import Pack, PackWriter

CHECKPOINT = DATA / "digits"


def test_the_default_model_is_small_trained_and_runnable(assert_runnable):
    pack = open_model(None)
    assert sum(file.stat().st_size for file in DATA.rglob("*")) < 3e6
    assert pack.array(pack.graph.outputs["digit"]).tolist() == [8]
    assert pack.array(pack.graph.outputs["probabilities"]).max() > 0.8
    assert_runnable(pack)


def test_the_shipped_pack_comes_from_the_shipped_checkpoint(warm_tensorflow, tmp_path):
    shipped = Pack(DEFAULT_PACK)
    np.save(tmp_path / "digit.npy", shipped.array(shipped.graph.inputs["image"]))
    fresh = open_model(CHECKPOINT, [str(tmp_path / "digit.npy")])
    assert fresh.graph.nodes == shipped.graph.nodes
    for name in shipped.graph.tensors:
        np.testing.assert_allclose(fresh.array(name), shipped.array(name), rtol=1e-3, atol=1e-4)


def test_captures_are_cached_by_content(warm_tensorflow, home, tmp_path, monkeypatch):
    np.save(tmp_path / "x.npy", np.ones((8, 8)))
    inputs = [str(tmp_path / "x.npy")]
    first = open_model(CHECKPOINT, inputs).path
    whole = first.read_bytes()
    for damaged in (whole[:1000], whole[:5000] + bytes([whole[5000] ^ 1]) + whole[5001:]):
        first.write_bytes(damaged)
        assert open_model(CHECKPOINT, inputs).path.read_bytes() == whole
    with monkeypatch.context() as patch:
        patch.delattr(tf, "tensorflow_process")
        assert open_model(shutil.copytree(CHECKPOINT, tmp_path / "moved"), inputs).path == first
    np.save(tmp_path / "x.npy", np.zeros((8, 8)))
    assert open_model(CHECKPOINT, inputs).path != first


def test_capture_works_where_nothing_can_be_cached(warm_tensorflow, home):
    home.write_text("not a folder")
    pack = open_model(CHECKPOINT)
    assert pack.array(pack.graph.outputs["digit"]).shape == (1,)


def test_a_checkpoint_goes_by_its_folder_prefix_or_any_file(tmp_path):
    for step in (9, 10):
        for suffix in ("meta", "index", "data-00000-of-00001"):
            (tmp_path / f"m.ckpt-{step}.{suffix}").touch()
    for name in ("", "m.ckpt-10", "m.ckpt-10.meta", "m.ckpt-10.index", "m.ckpt-10.data-00000-of-00001"):
        assert identify(tmp_path / name).path == tmp_path / "m.ckpt-10"
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "/elsewhere/m.ckpt-9"\n')
    assert identify(tmp_path).path == tmp_path / "m.ckpt-9"
    (tmp_path / "m.ckpt-9.index").unlink()
    with pytest.raises(KregError, match=r"m\.ckpt-9\.index is missing"):
        identify(tmp_path / "m.ckpt-9")


@pytest.mark.parametrize(
    ("files", "name", "message"),
    [
        ({"model.h5": "x"}, "modle.h5", 'did you mean "model.h5"'),
        ({"a.h5": "x", "b.pb": "x"}, "", "name one of a.h5, b.pb"),
        ({}, "", "holds no model"),
        ({"a.h5": ""}, "a.h5", "is empty"),
        ({"a.h5": "version https://git-lfs.github.com/spec/v1"}, "a.h5", "Git LFS"),
        ({"a.pt": "x"}, "a.pt", "not a model that kreg reads"),
        ({"a.pack": "x"}, "a.pack", "not a readable pack"),
        ({}, "a.pack", "No such file"),
    ],
)
def test_what_is_no_model_is_explained(tmp_path, files, name, message):
    for file, text in files.items():
        (tmp_path / file).write_text(text)
    with pytest.raises(KregError, match=message):
        open_model(tmp_path / name)


def small_pack(path):
    with PackWriter(path, compress=True) as writer:
        writer.add("x", np.arange(6, dtype=np.float32).reshape(2, 3))
    return path


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "upgrade kreg"),
        ({"tensors": {"x": {"shape": [3], "dtype": "object"}}}, "impossible type"),
        ({"tensors": {"x": {"shape": [2, 4]}}}, "does not match"),
    ],
)
def test_a_pack_with_a_wrong_index_is_refused(tmp_path, change, message):
    with zipfile.ZipFile(small_pack(tmp_path / "a.pack")) as old, zipfile.ZipFile(tmp_path / "b.pack", "w") as new:
        for name in old.namelist():
            new.writestr(name, json.dumps(json.loads(old.read(name)) | change) if "json" in name else old.read(name))
    with pytest.raises(KregError, match=message):
        Pack(tmp_path / "b.pack")


def test_damage_to_any_byte_is_noticed_or_harmless(tmp_path):
    path, rng = small_pack(tmp_path / "a.pack"), random.Random(0)
    whole, noticed = path.read_bytes(), 0
    for index in range(len(whole)):
        path.write_bytes(whole[:index] + bytes([whole[index] ^ rng.randrange(1, 256)]) + whole[index + 1 :])
        try:
            assert Pack(path).array("x").tolist() == [[0, 1, 2], [3, 4, 5]]
        except KregError:
            noticed += 1
    assert noticed > len(whole) // 2


def test_a_failed_capture_leaves_the_old_pack(tmp_path):
    whole = small_pack(tmp_path / "a.pack").read_bytes()
    with pytest.raises(ZeroDivisionError), PackWriter(tmp_path / "a.pack") as writer:
        writer.add("y", np.zeros(1 // 0))
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [whole]


def test_a_packs_cases_are_resized_for_other_batches(registry):
    cases = CaseSupply(registry, open_model(None), batches=(1, 3)).cases("Conv2D", lambda problem: True)
    assert sorted((case.inputs()["x"].shape[0], case.origin) for case in cases) == (
        [(1, "captured")] * 6 + [(3, "derived")] * 6
    )
    with pytest.raises(KregError, match="--input cannot apply"):
        open_model(DEFAULT_PACK, ["image=1"])


def test_capture_and_inspect_commands(kreg_cli, tensorflow_child, tmp_path):
    assert "image: assumed 2x8x8x1" in kreg_cli("capture", CHECKPOINT, "-o", "new/two", "--batch", 2).err
    report = kreg_cli("inspect", "new/two", "--json").json
    assert report["inputs"] == [{"name": "image", "shape": [2, 8, 8, 1], "dtype": "float32"}]
    assert all(row["covered"] == row["count"] for row in report["ops"])
    assert next(node["flops"] for node in report["nodes"] if node["name"] == "deep") == 2 * (2 * 8 * 8 * 64) * 9 * 64
    assert "43 of 43 nodes are covered" in kreg_cli("inspect", "--nodes").out
    (tmp_path / "notes").write_text("mine")
    assert "left alone" in kreg_cli("capture", CHECKPOINT, "-o", "notes", status=2).err
