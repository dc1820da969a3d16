import pytest

from kreg import KregError
from kreg.authoring.new import add_kernel
from kreg.capture.models import open_model
from kreg.cases.supply import CaseSupply
from kreg.frameworks.process import has_tensorflow
from kreg.registry import load_registry

KINDS = ("mako", "cl", "loopy", "numba")
needs_tensorflow = pytest.mark.skipif(not has_tensorflow(), reason="TensorFlow supplies the definition")


@pytest.fixture
def new(tmp_path, device):
    def add(op, kind="mako", name=None, inputs=()):
        if kind == "numba":
            pytest.importorskip("numba")
        file = tmp_path / "registry.toml"
        added = add_kernel(file, op, kind, name, lambda found: (CaseSupply(found, open_model(None)), device), inputs)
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


@pytest.mark.parametrize(("kind", "inputs"), [("mako", ()), ("cl", ("q", "k", "v")), ("loopy", ("a", "b"))])
def test_an_op_that_tensorflow_lacks_starts_without_it(new, trials, monkeypatch, kind, inputs):
    monkeypatch.setattr("kreg.frameworks.oracle._ask", lambda *_: pytest.fail("TensorFlow was asked"))
    added, registry = new("MyThing", kind, inputs=inputs)
    assert tuple(registry.op("MyThing").inputs) == (inputs or ("x",))
    assert [trial.status for trial in trials(registry, "MyThing", most=1)] == ["pass"]
    definition = added.files[0]
    definition.write_text(definition.read_text().replace("  # write MyThing here", " + 1"))
    assert [trial.status for trial in trials(load_registry(registry.files[-1]), "MyThing", most=1)] == ["fail"]


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("Rleu", (), 'did you mean "Relu"'),
        ("Conv2", (), 'did you mean "Conv2D"'),
        ("My Thing", (), "letters, digits"),
        ("Relu", ("x",), "leave out --inputs"),
        ("MyThing", ("a", "a"), '"a" is taken'),
        ("MyThing", ("y",), '"y" is taken'),
    ],
)
def test_a_slip_starts_no_new_op(new, tmp_path, op, inputs, message):
    with pytest.raises(KregError, match=message):
        new(op, inputs=inputs)
    assert not list(tmp_path.iterdir())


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
