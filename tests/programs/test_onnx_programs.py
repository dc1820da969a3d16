"""An ONNX model is a program: it is right at sizes, on paths and for draws that no recording has seen."""

import zipfile
from dataclasses import replace

import numpy as np
import pytest

import kreg
from kreg import KregError, Unsupported
from kreg.capture.models import open_model
from kreg.codegen import lower
from kreg.compile.engine import engine_for
from kreg.core.problem import Tensor
from kreg.runtime.session import Session
from kreg.runtime.weights import packing_key

CENTRED = "g (float[N, 4] x) => (float[N, 4] y) { m = ReduceMean (x, first) y = Sub (x, m) }"
SCALED = "g (float[N, 4] x) => (float[N, 4] y) { s = Shape <end = 1> (x) f = Cast <to = 1> (s) y = Div (x, f) }"
BRANCHING = """g (float[1, 4] x) => (float[1, 4] y) {
    s = ReduceSum <keepdims = 0> (x) c = Greater (s, zero)
    y = If (c) <then_branch = t () => (float[] a) { a = Tanh (x) }, else_branch = e () => (float[] b) { b = Abs (x) }>
}"""


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def close(got, want, tolerance=1e-5):
    np.testing.assert_allclose(got, want, tolerance, tolerance, strict=True)


def test_a_first_axis_that_mixes_is_never_split(onnx_file):
    path = onnx_file(CENTRED, first=[0])
    model = kreg.load(path)
    assert model.inputs == {"x": ((1, 4), "float32")}
    for rows in (70, 0):
        x = normal(rows, 4)
        close(model(x)["y"], x - x.sum(0) / max(rows, 1))
    with pytest.raises(KregError, match="its batch cannot be split"):
        kreg.load(path, memory=2000)(normal(70, 4))


def test_a_split_batch_keeps_the_numbers_of_the_whole(onnx_file):
    close(kreg.load(onnx_file(SCALED))(normal(70, 4))["y"], normal(70, 4) / 70)


def test_batches_fit_the_largest_allocation(onnx_file, monkeypatch):
    model, session = (
        kreg.load(onnx_file("g (float[N, 64] x) => (float[N, 64] y) { y = Neg (x) }")),
        engine_for().session,
    )
    monkeypatch.setattr(session, "device", replace(session.device, max_buffer=4096))
    close(model(normal(40, 64))["y"], -normal(40, 64))


def test_a_loop_on_data_gathers_its_rows_and_is_built_once(onnx_file, by_runtime):
    body = "w = Mul (v, half) p = ReduceMax <keepdims = 0> (w) more = Greater (p, half) row = Neg (w)"
    ports = "(int64 i, bool go, float[3] v) => (bool more, float[3] w, float[3] row)"
    loop = f'y, rows = Loop ("", yes, x) <body = b {ports} {{ {body} }}>'
    path = onnx_file(f"g (float[3] x) => (float[3] y, float[T, 3] rows) {{ {loop} }}", half=np.float32(0.5), yes=True)
    model, counts = kreg.load(path), []
    for peak in (4, 300):
        x, before = np.float32([1, peak, 2]), len(engine_for().calls)
        for key, want in by_runtime(path, x=x).items():
            close(model(x)[key], want)
        counts.append(len(engine_for().calls) - before)
    assert counts[1] == 1  # for stacking more rows


def test_a_scan_runs_backwards_over_any_length(onnx_file, by_runtime):
    body = "<body = b (float[2] s, float[2] r) => (float[2] t, float[2] o) { t = Add (s, r) o = Mul (t, r) }"
    scan = (
        f"last, y = Scan (start, x) {body}, num_scan_inputs = 1, scan_input_directions = [1], scan_output_axes = [1]>"
    )
    path = onnx_file(f"g (float[T, 2] x) => (float[2] last, float[2, T] y) {{ {scan} }}", start=np.float32([1, 2]))
    for key, want in by_runtime(path, x=normal(3, 2)).items():
        close(kreg.load(path)(normal(3, 2))[key], want)


def test_random_ops_draw_afresh_from_the_seed(onnx_file):
    path = onnx_file("g (float[N] x) => (float[N] y) { r = RandomNormalLike <scale = 2.0> (x) y = Add (x, r) }")
    model, x = kreg.load(path, seed=7), np.zeros(4000, np.float32)
    first, second = model(x)["y"], model(x)["y"]
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.1 and 1.9 < first.std() < 2.1
    model.reset()
    close(model(x)["y"], first)
    assert not np.array_equal(kreg.load(path, seed=8)(x)["y"], first)


def test_an_input_that_nothing_reads_is_accepted_and_may_be_left_out(onnx_file):
    model, x = kreg.load(onnx_file("g (int64[N] idle, float[N] x) => (float[N] y) { y = Neg (x) }")), normal(4000)
    assert list(model.inputs) == ["idle", "x"]
    for result in (model(x=x), model(x), model(np.zeros(4000, int), x)):
        close(result["y"], -x)


def test_float64_inside_a_model_keeps_its_digits(onnx_file):
    nodes = "d = Cast <to = 11> (x) a = Add (d, large) b = Sub (a, large) f = Cast <to = 1> (b) y = Neg (f)"
    model = kreg.load(onnx_file(f"g (float[N] x) => (float[N] y) {{ {nodes} }}", large=np.float64(1e9)))
    close(model(normal(4000))["y"], -normal(4000))


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_what_would_overflow_stays_wide(onnx_file, by_runtime, precision):
    norm = "q = Mul (x, x) m = ReduceMean (q, last) r = Sqrt (m) n = Div (x, r)"
    masked = "k = Mul (hidden, least) s = Add (n, k) y = Softmax (s)"
    text = f"g (float[2, 8] x, float[2, 8] hidden) => (float[] y) {{ {norm} {masked} }}"
    path = onnx_file(text, last=[-1], least=np.finfo(np.float32).min)
    feeds = {"x": normal(2, 8) * 500, "hidden": np.float32([[0, 1] * 4, [1] * 8])}
    close(kreg.load(path, precision=precision)(feeds)["y"], by_runtime(path, **feeds)["y"], 0.02)


def test_weights_are_uploaded_once_for_all_sizes(onnx_file, monkeypatch):
    table, weights, uploads, upload = normal(9, 96), normal(64, 96), [], Session.upload
    monkeypatch.setattr(Session, "upload", lambda *args, **kw: uploads.append(args[2].size) or upload(*args, **kw))
    nodes = "e = Gather (table, ids) m = ReduceSum (e, first) y = Gemm <transB = 1> (m, w)"
    path = onnx_file(f"g (int64[N] ids) => (float[] y) {{ {nodes} }}", table=table, w=weights, first=[0])
    model = kreg.load(path)
    for ids in (np.arange(3), np.arange(7)):
        close(model(ids)["y"], table[ids].sum(0, keepdims=True) @ weights.T, 1e-4)
    assert uploads.count(weights.size) == uploads.count(table.size) == 1


def test_a_packing_is_shared_between_sizes_and_not_between_layouts(registry, device):
    def key(rows, **changes):
        problem = registry.problem("MatMul", {"a": Tensor((rows, 96)), "b": Tensor((96, 128), const=True)})
        kernel = registry.kernel("MatMul", "blocked")
        config = {**kernel.space(registry.scope(problem, device)).first(), **changes}
        return packing_key(lower(registry, kernel, problem, config, device), {"b": "weights"})

    assert key(40, NV=2) == key(100, NV=2) != key(100, NV=1)


def test_a_file_name_need_not_be_utf_8(onnx_file, tmp_path):
    path = onnx_file(SCALED).rename(tmp_path / "caf\udce9.onnx")
    assert open_model(path).graph.model == "caf\\xe9.onnx"


def test_arrays_on_the_device_stay_there(onnx_file, device):
    session = Session.open(device)
    import pyopencl.array

    x = pyopencl.array.to_device(session.queue, normal(70, 4))
    y = kreg.load(onnx_file(SCALED), precision="fp16")(x)["y"]
    assert y.queue == session.queue
    close(y.get(), normal(70, 4) / 70, 1e-3)


def test_external_weights_count_under_any_name_and_behind_links(onnx_file, tmp_path):
    import onnx

    model = onnx.load(onnx_file("g (float[300] x) => (float[300] y) { y = Add (x, w) }", w=np.zeros(300, np.float32)))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    for value in (1, 2):
        (folder := tmp_path / f"copy{value}").mkdir()
        (tmp_path / f"blob{value}").write_bytes(np.full(300, value, np.float32).tobytes())
        (folder / "model.onnx").symlink_to(tmp_path / "model.onnx")
        (folder / "weights.bin").symlink_to(tmp_path / f"blob{value}")
        pack = open_model(folder / "model.onnx", ["x=0"])
        assert (pack.array(pack.graph.outputs["y"]) == value).all()


def test_made_up_inputs_fit_the_model(onnx_file):
    nodes = """e = Gather (table, ids) n = Shape <start = 1> (ids) p = Slice (places, first, n) a = Add (e, p)
        y = Mul (a, gain) q = Div (ids, by) c = Conv (image, filters)"""
    ports = "int64[B, T] ids, int64[B, T] attention_mask, float[B, T, 4] gain, int64[B, T] by, float[] image"
    arrays = {"table": normal(50, 4), "places": normal(20, 4), "first": [0], "filters": normal(6, 5, 3, 3)}
    pack = open_model(onnx_file(f"g ({ports}) => (float[] y, int64[] q, float[] c) {{ {nodes} }}", **arrays))
    fed = {key: pack.array(name) for key, name in pack.graph.inputs.items()}
    assert fed["ids"].shape == fed["gain"].shape[:2] == (1, 16) and 25 < fed["ids"].max() < 50
    assert fed["attention_mask"].all() and fed["by"].all() and fed["image"].shape[:2] == (1, 5)


def test_a_guess_that_fails_names_the_node_and_the_flag(onnx_file):
    path = onnx_file("g (float[1, T] x) => (float[] y) { y = MatMul (x, w) }", w=normal(37, 2))
    with pytest.raises(KregError, match=r"the MatMul node y: .*--input x=SHAPE"):
        open_model(path)
    close(kreg.load(path)(normal(1, 37))["y"], normal(1, 37) @ normal(37, 2), 1e-4)


def test_a_pack_refuses_what_its_recording_lost(onnx_file, kreg_cli, tmp_path):
    kreg_cli("capture", onnx_file(SCALED), "-o", "scaled.pack")
    with pytest.raises(KregError, match=r"captured for batches of 1, not 70.*the model itself"):
        kreg.load(tmp_path / "scaled.pack")(normal(70, 4))
    pack = open_model(onnx_file(BRANCHING, zero=np.float32(0)))
    with pytest.raises(Unsupported, match="only for the inputs that it was captured on"):
        kreg.load(pack.path)(normal(1, 4))


def test_a_check_holds_the_given_inputs_to_the_framework(onnx_file, kreg_cli, tmp_path):
    np.save(tmp_path / "x.npy", -np.abs(normal(1, 4)))
    path = onnx_file(BRANCHING, zero=np.float32(0))
    report = kreg_cli("run", path, "--input", "x.npy", "--check", "--json").json
    assert report["ok"] and report["unchecked"] == [] and [layer["op"] for layer in report["layers"]] == ["Abs"]
    assert "cannot be exported as one fixed schedule" in kreg_cli("export", path, "-o", "out", status=2).err


def test_a_check_says_what_it_left_out_and_outputs_keep_any_name(onnx_file, kreg_cli, tmp_path):
    path = onnx_file('g (float[1, 4] x) => (float[] file, float[] "../x") { file = Abs (x) "../x" = Identity (file) }')
    np.save(tmp_path / "x.npy", normal(3, 4))
    words = ("--input", "x.npy", "--check", "--save-outputs", "out.npz", "--json")
    assert kreg_cli("run", path, *words).json["unchecked"] == []
    assert zipfile.ZipFile(tmp_path / "out.npz").namelist() == ["file.npy", "_/x.npy"]
    close(np.load(tmp_path / "out.npz")["file"], np.abs(normal(3, 4)))
    assert "nothing to the framework" in kreg_cli("run", open_model(path).path, *words).json["unchecked"][0]


def test_a_product_with_no_rows_is_empty():
    assert kreg.ops.MatMul(np.zeros((0, 3), np.float32), normal(3, 2)).shape == (0, 2)


@pytest.mark.parametrize("compiler", [True, False])
def test_many_launches_are_queued_in_order_with_or_without_a_compiler(onnx_file, monkeypatch, compiler):
    if not compiler:
        monkeypatch.setattr("kreg.runtime.sequence._compiled_loop", lambda: None)
    nodes = " ".join(f"v{step + 1} = {'Sub' if step % 2 else 'Add'} (v0, v{step})" for step in range(9))
    model = kreg.load(onnx_file(f"g (float[7] v0) => (float[7] v9) {{ {nodes} }}"), fuse=False)
    for x in (normal(7), normal(7) + 1):
        want = x
        for step in range(9):
            want = x - want if step % 2 else x + want
        close(model(x)["v9"], want)


def test_an_image_output_is_held_to_the_framework(onnx_file, kreg_cli):
    text = "g (float[1,4,5,5] x) => (float[1,6,5,5] y) { y = Conv(x, w) }"
    path = onnx_file(text, w=np.random.default_rng(0).standard_normal((6, 4, 1, 1), np.float32))
    report = kreg_cli("run", path, "--check", "--json").json
    assert report["ok"] and report["unchecked"] == []
