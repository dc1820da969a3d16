"""The onnx package's own node tests, run on kreg's kernels: each must pass at its own tolerance, or be refused."""

import warnings

import numpy as np
import pytest

from kreg import KregError, Unsupported, load

onnx = pytest.importorskip("onnx")
SHARDS = 4
FUNCTION_SAMPLE = 24
NOISY = "test_dft_inverse"  # these are held to the exact result, and are not counted as passes


@pytest.fixture(scope="module")
def cases():
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def fault(case, registry):
    """What is wrong with the case's results, if anything. Raises Unsupported."""
    import kreg.onnx

    prepared = kreg.onnx.prepare(case.model, registry=registry)
    for inputs, outputs in case.data_sets:
        if case.name.startswith(NOISY):  # they store float32's noise, 2e-7, where the result is 0
            exact = np.fft.ifft(inputs[0].astype(float) @ [1, 1j], axis=1)
            outputs = [np.stack([exact.real, exact.imag], -1).astype(np.float32)]
        for got, want in zip(prepared.run(list(inputs)), map(as_array, outputs), strict=True):
            if (got.dtype, got.shape) != (want.dtype, want.shape):
                return f"gives {got.dtype} {got.shape}, not {want.dtype} {want.shape}"
            # ONNX's own runner allows bfloat16 two steps.
            rtol = max(case.rtol, 2**-6) if want.dtype.name == "bfloat16" else case.rtol
            if want.dtype.kind in "iub":
                agree = got == want
            else:
                agree = np.isclose(got.astype(float), want.astype(float), rtol, case.atol, equal_nan=True)
            if not agree.all():
                return f"{np.count_nonzero(~agree)} of {want.size} values differ"
    return None


def count_passes(cases, registry):
    faults = {}
    for case in cases:
        try:
            faults[case.name] = fault(case, registry)
        except Unsupported as error:
            assert str(error), case.name
        except KregError as error:
            faults[case.name] = str(error)
    wrong = {name: text for name, text in faults.items() if text}
    passes = [name for name in faults if name not in wrong and not name.startswith(NOISY)]
    print(f"{len(passes)} of {len(cases)} pass, {len(wrong)} wrong, {len(cases) - len(faults)} refused")
    assert not wrong
    return len(passes)


def is_composite(case, registry):
    """Whether it is a whole function's worth of nodes, as a graph or once it is expanded."""
    node, *others = case.model.graph.node
    if others or "_expanded" in case.name:
        return True
    if node.op_type in registry.sections["onnx"] or not onnx.defs.has(node.op_type):
        return False
    schema = onnx.defs.get_schema(node.op_type)
    return schema.has_function or schema.has_context_dependent_function


@pytest.mark.parametrize("shard", range(SHARDS))
def test_single_ops_pass_or_are_refused(cases, registry, shard):
    single = [case for case in cases if not is_composite(case, registry)]
    assert count_passes(single[shard::SHARDS], registry) >= 920 // SHARDS


def test_a_sample_of_functions_passes_or_is_refused(cases, registry):
    composite = [case for case in cases if is_composite(case, registry)]
    assert count_passes(composite[::FUNCTION_SAMPLE], registry) >= 20


@pytest.mark.slow
def test_every_function_passes_or_is_refused(cases, registry):
    assert count_passes([case for case in cases if is_composite(case, registry)], registry) >= 600


def stretched(inputs, axis, extra):
    """Each axis that is as long as that of the first input repeats some of its elements."""
    extent = inputs[0].shape[axis]
    places = np.arange(extent + extra) % extent
    return [x[np.ix_(*(places if n == extent else np.arange(n) for n in x.shape))] if x.ndim else x for x in inputs]


@pytest.mark.slow
@pytest.mark.parametrize("axis", [0, -1])
def test_open_sizes_give_what_fixed_ones_do(cases, registry, tmp_path, axis):
    def outcome(model, inputs):
        try:
            return list(model(*inputs).values())
        except KregError:
            return None

    compared = 0
    for case in [case for case in cases if not is_composite(case, registry)][axis % 10 :: 10]:
        model, path = onnx.ModelProto.FromString(case.model.SerializeToString()), tmp_path / f"{case.name}.onnx"
        if not model.graph.input or not all(port.type.HasField("tensor_type") for port in model.graph.input):
            continue
        inputs = list(map(as_array, case.data_sets[0][0]))
        if not (inputs[0].ndim and inputs[0].size) or any(x.dtype.kind not in "biuf" for x in inputs):
            continue
        for port in (*model.graph.input, *model.graph.output):
            for size in port.type.tensor_type.shape.dim:
                size.Clear()
        onnx.save(model, path)
        try:
            reused, fresh = load(path), load(path)
        except KregError:
            continue
        *_, got = (outcome(reused, stretched(inputs, axis, extra)) for extra in (1, 2, 5))
        want = outcome(fresh, stretched(inputs, axis, 5))
        assert (got is None) == (want is None), case.name
        is_random = model.graph.node[0].op_type in ("Dropout", "Bernoulli", "RandomUniformLike")
        for ours, theirs in zip(got, want, strict=True) if got and not is_random else ():
            np.testing.assert_allclose(
                ours.astype(float), theirs.astype(float), 2e-3, 1e-5, err_msg=case.name, strict=True
            )
        compared += bool(got)
    assert compared > 30
