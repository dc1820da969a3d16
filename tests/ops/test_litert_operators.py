"""LiteRT's recurrent, volume, suppression and signal operators, run by kreg and by LiteRT."""

import numpy as np
import pytest

import kreg

LiteModel = pytest.importorskip("kreg.frameworks.tflite.model").LiteModel
interpreter = pytest.importorskip("ai_edge_litert.interpreter")
BATCH, STEPS, DEPTH, UNITS = 2, 5, 3, 4


class LiteFile:
    def __init__(self, path):
        self.model, self.path, self.rng, self.feeds = LiteModel(), path, np.random.default_rng(0), {}
        self.model.graph.inputs, self.model.graph.outputs = [], []

    def tensor(self, shape=(1,), dtype="float32"):
        return self.model.add_tensor(f"t{len(self.model.graph.tensors)}", shape, dtype)

    def input(self, *shape):
        self.model.graph.inputs.append(index := self.tensor(shape))
        self.feeds[self.model.name(index)] = self.rng.standard_normal(shape, np.float32)
        return index

    def constant(self, values, dtype="float32"):
        return self.model.add_constant(f"t{len(self.model.graph.tensors)}", np.asarray(values, dtype))

    def weights(self, *shape):
        return self.constant(self.rng.normal(0, 0.6, shape))

    def state(self, units=UNITS):
        self.model.graph.tensors[index := self.tensor((BATCH, units))].isVariable = True
        return index

    def op(self, kind, inputs, table="", results=("float32",), is_output=True, **options):
        made = [self.tensor(dtype=dtype) for dtype in results]
        self.model.add_operator(kind, inputs, made, table, **options)
        self.model.graph.outputs += made * is_output
        return made[0]

    def saved(self):
        self.path.write_bytes(self.model.to_bytes())
        return self.path

    def opened_by_litert(self):
        lite = interpreter.Interpreter(
            str(self.saved()), experimental_op_resolver_type=interpreter.OpResolverType.BUILTIN_REF
        )
        lite.allocate_tensors()

        def run(feeds):
            for port in lite.get_input_details():
                lite.set_tensor(port["index"], feeds[port["name"]])
            lite.invoke()
            return {port["name"]: lite.get_tensor(port["index"]) for port in lite.get_output_details()}

        return run

    def assert_agrees(self, calls=1):
        """A second call starts from the state that the first left."""
        theirs, ours = self.opened_by_litert(), kreg.load(self.path)
        for _ in range(calls):
            found = ours(self.feeds)
            for name, want in theirs(self.feeds).items():
                np.testing.assert_allclose(found[name], want, 1e-5, 1e-5, strict=True, err_msg=name)


@pytest.fixture
def lite(tmp_path):
    return LiteFile(tmp_path / "model.tflite")


def lstm_weights(lite, coupled=False, peepholes=False):
    def gates(count, *shape):
        return [-1 if coupled else lite.weights(*shape), *(lite.weights(*shape) for _ in range(count - 1))]

    inner = gates(3, UNITS) if peepholes else [-1] * 3
    return [*gates(4, UNITS, DEPTH), *gates(4, UNITS, UNITS), *inner, *gates(4, UNITS), -1, -1]


def rnn_weights(lite):
    return [lite.weights(UNITS, DEPTH), lite.weights(UNITS, UNITS), lite.weights(UNITS), lite.state()]


def sequences(lite, time_major):
    return lite.input(*((STEPS, BATCH) if time_major else (BATCH, STEPS)), DEPTH)


@pytest.mark.parametrize("plain", [True, False])
def test_bidirectional_lstm(lite, plain):
    weights = [*lstm_weights(lite, not plain, not plain), *lstm_weights(lite, peepholes=not plain)]
    inputs = [sequences(lite, plain), *weights, *(lite.state() for _ in range(4)), *[-1] * 9]
    options = {"time_major": plain, "merge_outputs": plain, "cell_clip": 0.0 if plain else 0.4}
    options |= {"fused_activation_function": "TANH", "results": ["float32"] * (2 - plain)}
    lite.op("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, "BidirectionalSequenceLSTMOptions", **options)
    lite.assert_agrees(calls=2)


def test_single_steps(lite):
    x = lite.input(BATCH, DEPTH)
    inputs = [x, *lstm_weights(lite), lite.state(), lite.state(), *[-1] * 4]
    lite.op("LSTM", inputs, "LSTMOptions", fused_activation_function="TANH")
    lite.op("RNN", [x, *rnn_weights(lite)], "RNNOptions", fused_activation_function="TANH")
    lite.assert_agrees(calls=2)


@pytest.mark.parametrize(("time_major", "function"), [(True, "TANH"), (False, "RELU")])
def test_rnn(lite, time_major, function):
    x, options = sequences(lite, time_major), {"time_major": time_major, "fused_activation_function": function}
    lite.op("UNIDIRECTIONAL_SEQUENCE_RNN", [x, *rnn_weights(lite)], "SequenceRNNOptions", **options)
    options |= {"merge_outputs": time_major, "results": ["float32"] * (2 - time_major)}
    inputs = [x, *rnn_weights(lite), *rnn_weights(lite), -1, -1, -1]
    lite.op("BIDIRECTIONAL_SEQUENCE_RNN", inputs, "BidirectionalSequenceRNNOptions", **options)
    lite.assert_agrees(calls=2)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_volumes(lite, padding):
    x, walk = lite.input(1, 5, 6, 7, 2), {"padding": padding, "stride_d": 2, "stride_h": 1, "stride_w": 3}
    inputs, spaced = [x, lite.weights(2, 3, 2, 2, 3), lite.weights(3)], {"dilation_hfactor": 2}
    lite.op("CONV_3D", inputs, "Conv3DOptions", fused_activation_function="RELU", **walk, **spaced)
    sizes = lite.constant((1, 10, 6, 21, 3) if padding == "SAME" else (1, 11, 7, 22, 3), "int32")
    lite.op("CONV_3D_TRANSPOSE", [sizes, lite.weights(3, 2, 4, 3, 2), x, lite.weights(3)], "Conv3DOptions", **walk)
    lite.assert_agrees()


@pytest.mark.parametrize("limit", [4, 40])
def test_suppression(lite, limit):
    corners = np.sort(lite.rng.random((30, 2, 2)), 1).reshape(30, 4)
    inputs = [lite.constant(corners), lite.input(30), lite.constant(limit, "int32"), *map(lite.constant, (0.2, -0.3))]
    lite.op("NON_MAX_SUPPRESSION_V4", inputs, results=["int32", "int32"])
    lite.op("NON_MAX_SUPPRESSION_V5", [*inputs, lite.constant(0)], results=["int32", "float32", "int32"])
    lite.assert_agrees()


@pytest.mark.parametrize("lengths", [(1, 16), (4, 8)])
def test_spectra(lite, lengths):
    inputs = [lite.input(2, 3, 12), lite.constant(lengths, "int32")]
    spectrum = lite.op("RFFT2D", inputs, results=["complex64"], is_output=False)
    for part in ("REAL", "IMAG", "COMPLEX_ABS"):
        lite.op(part, [spectrum])
    lite.assert_agrees()


def test_gradients_agree_with_differences_of_litert(lite):
    walk = {"padding": "SAME", "stride_h": 2, "stride_w": 1, "fused_activation_function": "RELU6", "is_output": False}
    inputs = [lite.input(1, 5, 4, 2), filters := lite.weights(3, 3, 2, 2), lite.weights(3)]
    inputs = [lite.op("CONV_2D", inputs, "Conv2DOptions", **walk), lite.weights(2, 36), bias := lite.weights(2)]
    lite.op("TANH", [lite.op("FULLY_CONNECTED", inputs, "FullyConnectedOptions", is_output=False)])
    ((name, x),), output = lite.feeds.items(), lite.model.name(lite.model.graph.outputs[0])
    seed = np.float32([[1, -2]])
    found = kreg.load(lite.saved(), gradients=True)({name: x, f"gradient/{output}": seed})

    def loss(index, change):
        """With that added to the input or to a weight."""
        if index is None:
            return np.sum(seed * lite.opened_by_litert()({name: x + change})[output])
        buffer = lite.model.root.buffers[lite.model.graph.tensors[index].buffer]
        kept, buffer.data = buffer.data, (lite.model.array(index) + change).ravel().view(np.uint8)
        moved, buffer.data = loss(None, 0), kept
        return moved

    for index in (None, filters, bias):
        slopes = found[f"gradient/{name if index is None else lite.model.name(index)}"]
        step = 1e-4 * lite.rng.standard_normal(slopes.shape, np.float32)
        assert np.sum(slopes * step) == pytest.approx((loss(index, step) - loss(index, -step)) / 2, 0.01)
