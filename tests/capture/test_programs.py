"""TensorFlow and LiteRT models keep their branches, loops, state and draws."""

import numpy as np
import pytest

import kreg
from kreg.capture.models import import_model, open_model
from kreg.frameworks.request import Request
from kreg.graph.tracing import traced


@pytest.mark.parametrize("lite", [False, True], ids=["saved_model", "tflite"])
def test_branches_loops_and_state_follow_the_framework(build, lite):
    path, calls = build("program", "programs.py", lite=lite)
    model = kreg.load(path)
    for _ in range(2):
        for feeds, want in calls:
            np.testing.assert_allclose(model(feeds)["y"], want, 1e-5, 1e-6, strict=True)
        model.reset()
    with pytest.raises(kreg.KregError, match="needs the input gain"):
        model(x=calls[0][0]["x"])
    feeds, want = calls[0]
    pack = open_model(path, [f"x={feeds['x'].tolist()}", f"gain={feeds['gain']}"])
    np.testing.assert_allclose(pack.array(pack.graph.outputs["y"]), want, 1e-5, 1e-6)


def test_old_branches_and_loops_take_any_path_and_a_flag_has_a_default(build):
    path, calls = build("old_program", "programs.py")
    model = kreg.load(path, outputs="y")
    assert list(model.inputs) == ["x"]
    for feeds, want in calls:
        np.testing.assert_allclose(model(feeds)["y"], want, 1e-5, 1e-6, strict=True)


def test_random_ops_draw_afresh_and_a_pack_says_that_its_own_do_not(build, caplog):
    path, x = build("frozen", "programs.py", kind="noisy"), np.zeros((500, 3), np.float32)
    model = kreg.load(path, seed=1)
    first, second = model(x)["y"], model(x)["y"]
    assert 0.45 < first.mean() < 0.55 and (first != second).mean() > 0.99
    kreg.load(open_model(path).path)
    assert "every call of this pack is alike" in caplog.text


def test_stop_gradient_stops_gradients(build):
    pack = open_model(build("frozen", "programs.py", kind="stopped"), gradients=True)
    x, upstream = (pack.array(pack.graph.inputs[key]) for key in ("x", "gradient/y"))
    np.testing.assert_allclose(pack.array(pack.graph.outputs["gradient/x"]), x * upstream, 1e-6)


def test_a_dropout_that_keeps_everything_draws_nothing(build, registry):
    model = import_model(Request(build("trainer", pipeline="placeholder", rate_name="keep_prob")[0]), registry)
    x = np.ones((2, *model.slots["x"].shape[1:]), np.float32)
    assert not traced(registry, model, {"x": x}).drawn
    assert traced(registry, model, {"x": x, "keep_prob": np.float32(0.5), "is_training": np.True_}).drawn
