import pytest

from kreg import KregError
from kreg.authoring.new import add_kernel
from kreg.cases.models import open_model
from kreg.cases.supply import Supply
from kreg.frameworks.process import has_tensorflow
from kreg.registry import load_registry

KINDS = ("mako", "cl", "loopy", "numba")
needs_tensorflow = pytest.mark.skipif(not has_tensorflow(), reason="TensorFlow supplies the definition")


@pytest.fixture
def new(tmp_path, device):
    def add(op, kind="mako", name=None):
        if kind == "numba":
            pytest.importorskip("numba")
        file = tmp_path / "registry.toml"
        added = add_kernel(file, op, kind, name, lambda registry: (Supply(registry, open_model(None)), device))
        return added, load_registry([file])

    return add


@pytest.mark.parametrize(
    ("op", "kind"),
    [
        *(("Relu", kind) for kind in KINDS),
        *((op, "cl") for op in ("Conv2D", "Sub", "MaxPool", "Conv2DBackpropInput", "FakeQuantWithMinMaxArgs")),
        *((op, "loopy") for op in ("MatMul", "AddN", "Pad")),
    ],
)
def test_the_starter_for_an_op_with_a_kernel_passes(new, passes, op, kind):
    passes(new(op.lower(), kind)[1], op, most=2)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("op", sorted(load_registry().ops))
def test_every_starter_passes(new, passes, op, kind):
    try:
        _, registry = new(op, kind)
    except KregError as error:
        assert kind == "loopy" and "more than one loop" in str(error)
    else:
        passes(registry, op, most=3)


@needs_tensorflow
@pytest.mark.parametrize("kind", KINDS)
def test_the_starter_for_a_new_op_runs_and_lacks_only_its_formula(new, trials, kind):
    added, registry = new("softsign", kind)
    assert registry.op("Softsign").inputs == {"x": "features"}
    assert "write Softsign here" in added.files[0].read_text()
    assert [trial.status for trial in trials(registry, "Softsign", most=1)] == ["fail"]


@needs_tensorflow
def test_settings_become_params_with_a_samples_function(new, trials):
    added, registry = new("CumulativeLogsumexp")
    op = registry.op("CumulativeLogsumexp")
    assert (op.table.params, op.attrs) == ({"axis": "axis"}, {"exclusive": False, "reverse": False})
    assert op.samples.path in [path.resolve() for path in added.files]
    assert [trial.status for trial in trials(registry, op.name, most=1)] == ["fail"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_what_the_registry_held_is_kept_byte_for_byte(new, tmp_path, encoding):
    before = "# Mine, caf\u00e9\r\nschema = 1   # spaced\r\n# no final newline".encode(encoding)
    (tmp_path / "registry.toml").write_bytes(before)
    first, second = new("Relu")[0], new("Relu")
    assert (tmp_path / "registry.toml").read_bytes().startswith(before)
    assert [kernel.name for kernel in second[1].kernels("Relu", "mine*")] == ["mine", "mine2"]
    assert first.files != second[0].files


@pytest.mark.parametrize(
    ("before", "name", "message"),
    [
        ("kernel = {}\n", None, "nothing was changed"),
        ('[tool]\nname = "other"\n', None, "not a kreg registry"),
        ("schema = 1\n", "plain", "already"),
        ("schema = 1\n", "../out", "letters, digits"),
    ],
)
def test_a_refusal_changes_nothing(new, tmp_path, before, name, message):
    (tmp_path / "registry.toml").write_text(before)
    with pytest.raises(KregError, match=message):
        new("Relu", name=name)
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == [before]
