import logging
import subprocess
import sys

import pytest

from kreg import KregError, Unsupported
from kreg.core.problem import Tensor
from kreg.registry import load_registry

RAW = """
[kernel.Relu.mine]
source = "relu.cl"
launch = [{ entry = "relu", args = ["x", "y"], items = ["y.size"] }]
"""
SOFTSIGN = 'schema = 1\n\n# caf\u00e9\n[op.Softsign]\nexpr = "x / (1 + fabs(x))"\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_loads_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "registry.toml").write_bytes(SOFTSIGN.replace("\n", newline).encode(encoding))
    assert load_registry([tmp_path]).op("softsign").table.expr == "x / (1 + fabs(x))"


MISTAKES = {
    RAW + "tunes = { WG = [64] }": 'registry.toml: kernel.Relu.mine: unknown key "tunes" (did you mean "tune"?)',
    RAW.replace("Relu", "Rleu"): 'unknown op "Rleu" (did you mean "Relu"?)',
    RAW.replace("kernel.", "kernels."): 'unknown key "kernels" (did you mean "kernel"?)',
    RAW.replace(".mine", ""): "is a name missing from [kernel.Relu.NAME]?",
    RAW.replace("[kernel.Relu.mine]", "[[kernel.Relu.mine]]"): "single brackets",
    RAW.replace("relu.cl", "rellu.cl"): '(did you mean "relu.cl"?)',
    RAW.replace("relu.cl", "kernels\\relu.cl"): "write paths with /",
    RAW.replace("relu.cl", "a" * 5000): "there is no file",
    RAW.replace('"relu.cl"', "relu.cl"): "text needs double quotes",
    RAW.replace('"relu.cl"', "\u201crelu.cl\u201d"): "curly quotes",
    RAW.replace("items", "itmes"): 'launch: unknown key "itmes" (did you mean "items"?)',
    RAW.replace('["y.size"]', '"y.size"'): "launch[0].items: must be a list, not text",
    RAW.replace('["y.size"]', '["y.size"], local = [1, 1]'): "as many `local` sizes",
    RAW.replace('"y.size"', '"y.size +"'): "not a Python expression",
    RAW + RAW: "may appear once",
    RAW + "schema = 1": "belongs at the top",
    RAW + 'expr = "x"': "belongs in [op.NAME]",
    RAW + "quantized = True": "lower case",
    RAW + 'dtypes = ["flaot32"]': '(did you mean "float32"?)',
    RAW + "tune = { WG = 64 }": "must be a list, not a whole number",
    RAW + "tune = { WG = [] }": "give 1 to 1024",
    RAW + "tune = { WG = [nan] }": "not a finite number",
    RAW + 'tune = { T = ["a b"] }': "one word",
    RAW + f"tune = {{ WG = {list(range(1025))} }}": "give 1 to 1024",
    RAW + "tune = {" + ",".join(f"T{i} = [1]" for i in range(65)) + "}": "the limit is 64",
    RAW + 'when = ["x.size > 1 && x.size < 9"]': "write and for &&",
    RAW + "error = { factor = 0.5 }": "1 or more",
    RAW + 'like = "Relu.plian"': "no earlier entry",
    '[kernel.Relu.mine]\nsource = "relu.cl"': "needs a `launch` list",
    '[kernel.Relu.mine]\nsource = "relu.py"': 'must have the form "file.py:function"',
    "[kernel.Relu.mine]\ntune = { WG = [1] }": 'missing key "source"',
    '[op.Twice]\nexpr = "2 * z"': "must use x",
    '[op.Twice]\nexpr = "2 * x"\nweights = ["w"]': '"w" is not one of its tensors',
    '[op.Twice]\nexpr = "2 * x"\nassume = { axis = 1 }': "not one of its `attrs`",
    '[op.Twice]\nexpr = "' + "x+" * 6000 + 'x"': "limited to 10,000 characters",
    '[op."Two words"]\nexpr = "x"': "one word",
    "schema = 2": "upgrade kreg",
    'schema = "1"': "write schema = 1",
    'include = "more.toml"': "must be a list",
    "x = " + "[" * 5000: "not valid TOML",
    '[package]\nname = "left-pad"': "is not a kreg registry",
}


@pytest.mark.parametrize(("text", "message"), MISTAKES.items(), ids=map(str, range(len(MISTAKES))))
def test_a_mistake_is_named(own, text, message):
    with pytest.raises(KregError, match=r"registry\.toml") as raised:
        own(text, {"relu.cl": ""})
    assert message in str(raised.value)


def test_another_tools_registry_file_is_passed_over_with_a_warning(tmp_path, monkeypatch, caplog, registry):
    (tmp_path / "registry.toml").write_text('name = "General"\n[packages]\n')
    monkeypatch.chdir(tmp_path)
    with caplog.at_level(logging.WARNING):
        assert load_registry().names == registry.names
    assert "is not a kreg registry" in caplog.text


def test_includes_load_once_and_paths_follow_their_own_file(own, tmp_path):
    more = 'include = ["../registry.toml"]\n' + RAW.replace("Relu", "relu")
    registry = own('include = ["sub/*.toml"]', {"sub/more.toml": more, "sub/relu.cl": ""})
    assert registry.kernel("Relu", "mine").path == (tmp_path / "sub/relu.cl").resolve()


def test_an_entry_replaces_the_one_of_the_same_name(own):
    registry = own(RAW.replace("mine", "plain"), {"relu.cl": ""})
    assert [kernel.kind for kernel in registry.kernels("Relu", "plain")] == ["raw"]


def test_like_borrows_keys_and_one_table_can_serve_several_ops(own):
    text = '[op.Clamp]\nlike = "Relu6"\n[kernel."Clamp Tanh".mine]\nlike = "Relu.mine"\npriority = 3'
    registry = own(RAW + text, {"relu.cl": ""})
    assert registry.op("Clamp").ref.function is registry.op("Relu6").ref.function
    for op in ("Clamp", "Tanh"):
        kernel = registry.kernel(op, "mine")
        assert (kernel.path.name, kernel.table.priority) == ("relu.cl", 3)


def test_a_restated_expr_is_still_held_to_the_ops_reference(own, trials):
    registry = own('[op.relu]\nexpr = "fabs(x)"')
    assert any(trial.status == "fail" for trial in trials(registry, "Relu", "plain", most=3))


def test_an_op_with_other_inputs_starts_afresh(own):
    registry = own('[op.Conv2D]\ninputs = { image = "input", taps = "filter" }\nattrs = {}')
    assert registry.op("Conv2D").shape is None
    assert all(kernel.table.quantized for kernel in registry.kernels("Conv2D"))


def test_an_attribute_that_is_not_handled_is_refused(own, device):
    registry = own(RAW.replace("Relu", "Conv2D"), {"relu.cl": ""})
    tensors = {"x": Tensor((1, 4, 4, 4)), "w": Tensor((1, 1, 4, 4))}
    with pytest.raises(Unsupported, match='did you mean "strides"'):
        registry.problem("Conv2D", tensors, {"stride": 1})
    problem = registry.problem("Conv2D", tensors, {"data_format": "NCHW"})
    assert "data_format" in registry.refusal(registry.kernel("Conv2D", "mine"), problem, device)


def test_a_hook_error_names_its_line(own):
    text = '[op.Half]\nshape = "op.py:shape"\nref = "op.py:shape"'
    registry = own(text, {"op.py": "def shape(x):\n    return x.shape[5]"})
    with pytest.raises(KregError, match=r"op\.py:2: IndexError"):
        registry.problem("Half", {"x": Tensor((4,))})


def test_listing_imports_nothing_heavy(tmp_path):
    code = "import sys; from kreg.cli.list import command; command([], standalone_mode=False); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, cwd=tmp_path)
    assert not {"numpy", "mako", "pyopencl", "loopy", "kreg_templates"} & set(done.stdout.split())
