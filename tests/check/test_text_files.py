import codecs
import random

import pytest

from kreg.core.errors import KregError
from kreg.core.files import read_text

SAVED_AS = [(b"", "utf-8"), (codecs.BOM_UTF8, "utf-8"), (b"", "cp1252")]
SAVED_AS += [(codecs.BOM_UTF16_LE, "utf-16-le"), (codecs.BOM_UTF16_BE, "utf-16-be")]


@pytest.mark.parametrize(("mark", "encoding"), SAVED_AS)
def test_text_reads_the_same_however_it_was_saved(tmp_path, mark, encoding):
    rng, path = random.Random(0), tmp_path / "text"
    words = ["x", "é", "µs", "“a”", "€", "\n", "{}", "<?xml encoding='koi8-r'?>", "&amp;", "# coding: ascii"]
    for count in range(1, 60):
        text = " ".join(rng.choices(words, k=count))
        path.write_bytes(mark + text.replace("\n", rng.choice(["\n", "\r\n", "\r"])).encode(encoding))
        assert read_text(path) == text


@pytest.mark.parametrize(("mark", "encoding"), SAVED_AS)
def test_an_empty_file_is_empty_text(tmp_path, mark, encoding):
    (tmp_path / "text").write_bytes(mark)
    assert read_text(tmp_path / "text") == ""


@pytest.mark.parametrize("encoding", ["shift_jis", "gbk", "cp1251"])
def test_a_comment_in_another_code_page_leaves_the_code_as_it_is(tmp_path, encoding):
    comment = "Ѓ ќ" if encoding == "cp1251" else "、行列の積。"
    (tmp_path / "k.cl").write_bytes(f"/* {comment} */\ny[i] = x[~i] + 1; \\\n".encode(encoding))
    assert read_text(tmp_path / "k.cl").endswith(" */\ny[i] = x[~i] + 1; \\\n")


def test_a_binary_file_is_refused(tmp_path):
    (tmp_path / "text").write_bytes(b"PK\3\4\0\0\x81\xff")
    with pytest.raises(KregError, match="not a text file"):
        read_text(tmp_path / "text")
