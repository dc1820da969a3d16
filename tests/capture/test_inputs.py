import contextlib
import random
import wave
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from kreg.core.errors import KregError
from kreg.core.problem import Quant
from kreg.frameworks.inputs import Slot, feed
from kreg.frameworks.request import Request

IMAGE = Slot("image", (None, 4, 6, 3))


def one(slot, text=None, batch=None):
    return feed([slot], Request(Path("model"), (text,) if text else (), batch)).arrays[slot.name]


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("text", ["2x5x7x3", "2,5,7,3", "[2, 5, 7, 3]", "(2,5,7,3)", "2 x 5 x 7 x 3"])
def test_shapes(text):
    array = one(Slot("x", (None, None, None, 3)), f"x:0={text}")
    assert array.shape == (2, 5, 7, 3) and array.std() > 0.05


@pytest.mark.parametrize(
    ("slot", "text", "expected"),
    [
        (Slot("x", ()), "0.5", 0.5),
        (Slot("x", None, "bool"), "True", True),
        (Slot("x", (2,)), "3", [3, 3]),
        (Slot("x", (2,), "int32"), "32,48", [32, 48]),
        (Slot("x", (None, None), "int32"), "[101, 7, 102]", [[101, 7, 102]]),
        (Slot("x", (None, 2), "int64"), "[[1, 2], [3, 4]]", [[1, 2], [3, 4]]),
        (Slot("x", (2,), "int8", Quant((0.5,), (-3,))), "[1.0, 500.0]", [-1, 127]),
    ],
)
def test_values(slot, text, expected):
    array = one(slot, f"x={text}")
    assert array.tolist() == expected and array.dtype == slot.dtype


def test_defaults_are_seeded_varied_and_explained():
    slots = [IMAGE, Slot("ids", (None, None), "int32", span=(0, 99)), Slot("mask", (None, None), "int32", value=1)]
    first, second = (feed(slots, Request(Path("model"), ("ids=2x9",))) for _ in range(2))
    assert [array.shape for array in first.arrays.values()] == [(2, 4, 6, 3), (2, 9), (2, 9)]
    assert all(np.array_equal(first.arrays[name], second.arrays[name]) for name in first.arrays)
    assert first.arrays["image"].min() == 0 and first.arrays["image"].max() == 1 and first.arrays["ids"].max() > 50
    assert "image: assumed 2x4x6x3 float32, a made-up picture from 0 to 1" in first.notes


def test_arrays_gain_a_batch_axis_and_fill_the_batch():
    data = np.arange(72.0).reshape(4, 6, 3)
    np.save("a=b.npy", data)
    np.testing.assert_array_equal(one(IMAGE, "a=b.npy", batch=3), [data] * 3)


def test_an_npz_feeds_inputs_by_name():
    np.savez("both.npz", b=[2.0], a=[1.0])
    arrays = feed([Slot("a", (1,)), Slot("b", (1,))], Request(Path("model"), ("both.npz",))).arrays
    assert {name: array.item() for name, array in arrays.items()} == {"a": 1, "b": 2}


@pytest.mark.parametrize(
    ("slot", "expected"),
    [
        (IMAGE, np.broadcast_to([1, 0, 0.2], (1, 4, 6, 3))),
        (Slot("image", (1, 3, 5, 6), span=(-1, 1)), np.broadcast_to([[[1]], [[-1]], [[-0.6]]], (1, 3, 5, 6))),
        (Slot("image", (None, None, None, 3), "int8"), np.broadcast_to([127, -128, -77], (1, 9, 8, 3))),
        (Slot("image", (5, 5, 1), "uint8"), np.full((5, 5, 1), 82)),
    ],
)
def test_images_are_resized_and_scaled(slot, expected):
    Image.new("RGB", (8, 9), (255, 0, 51)).save("red.png")
    np.testing.assert_allclose(one(slot, "image=red.png"), expected, atol=1e-6, strict=False)
    assert one(slot, "red.png").shape == expected.shape


@pytest.mark.parametrize(("width", "frames"), [(1, b"\xc0\x40"), (2, b"\0\x40\0\xc0"), (3, b"\0\0\x40\0\0\xc0")])
def test_sound_is_decoded_unless_the_model_does_that(width, frames):
    with wave.open("a.wav", "wb") as file:
        file.setparams((1, width, 8000, 0, "NONE", ""))
        file.writeframes(frames)
    assert one(Slot("x", (None, 3)), "a.wav").tolist() == [[0.5, -0.5, 0]]
    assert one(Slot("x", (), "string"), "a.wav").item() == Path("a.wav").read_bytes()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("imag=1", 'did you mean "image"'),
        ("image=missing.npy", "no such file"),
        ("image=1x5x6x3", r"has the shape 1x5x6x3, but the input is \?x4x6x3"),
        ("image=0x4x6x3", "positive"),
        ("image=99999999999x4x6x3", "too many"),
        ("image=objects.npy", "Python objects"),
        ("image=notes.txt", "not a readable"),
        ("image=empty.wav", "not a readable WAV"),
        ('image="a"', "values, but the input is float32"),
    ],
)
def test_bad_input_is_explained(text, message):
    np.save("objects.npy", np.array([{}]))
    Path("notes.txt").write_text("hello")
    Path("empty.wav").touch()
    with pytest.raises(KregError, match=message):
        one(IMAGE, text)


def test_nothing_is_silently_changed():
    with pytest.raises(KregError, match="cannot hold"):
        one(Slot("x", (1,), "uint8"), "x=300")
    with pytest.raises(KregError, match="fixed batch size 1"):
        one(Slot("x", (1, 5)), batch=8)
    with pytest.raises(KregError, match="given twice"):
        feed([IMAGE], Request(Path("model"), ("image=1", "image=2")))


def test_any_text_gives_a_fitting_array_or_a_clear_error():
    rng = random.Random(0)
    pieces = ["1", "2", "3", "0", "x", ",", "[", "]", "(", ")", "-", ".", "true", "null", " ", "=", "~", "\0", "e9"]
    shapes = [None, (), (None,), (2,), (None, 2), (None, None, 3), (None, None, None, None)]
    accepted = 0
    for _ in range(3000):
        slot = Slot("x", rng.choice(shapes), rng.choice(["float32", "int32", "bool"]), extent=4)
        with contextlib.suppress(KregError):
            array = one(slot, "x=" + "".join(rng.choices(pieces, k=rng.randrange(5))), rng.choice([None, 2]))
            accepted += 1
            assert array.dtype == slot.dtype
            if slot.shape is not None:
                assert all(known in (None, size) for known, size in zip(slot.shape, array.shape, strict=True))
    assert accepted > 100
