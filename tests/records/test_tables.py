import csv
import io
import random

import pytest

from kreg.cases.keywords import keyword_matcher
from kreg.cases.tables import described_ops, read_table, shipped_tables, table_cases
from kreg.core.errors import KregError

ROWS = [{"m": 3, "n": 1024, "k": 7, "count": 2}, {"m": 16, "n": 5, "k": 2048, "count": 1}]
EXPECTED = [("a=3x7,b=7x1024", 2), ("a=16x2048,b=2048x5", 1)]


@pytest.fixture
def cases_of(registry, tmp_path):
    def read(content, overrides=None, batches=()):
        path = tmp_path / "shapes.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        table = read_table(path).overridden(overrides or {})
        cases = table_cases(registry, registry.op("MatMul"), table, batches)
        return [(case.name.partition("@")[0], case.count) for case in cases]

    return read


@pytest.mark.parametrize("seed", range(60))
def test_any_way_of_saving_gives_the_same_cases(cases_of, seed):
    rng, text = random.Random(seed), io.StringIO()
    columns = rng.sample([*ROWS[0], "Layer"], 5)
    spell = rng.choice([str, "{:.1f}".format, "{:,}".format, " {} ".format, "{:.3E}".format])
    writer = csv.writer(
        text,
        delimiter=rng.choice(",;\t"),
        lineterminator=rng.choice(["\n", "\r\n", "\r"]),
        quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    )
    padding = [""] * rng.randrange(3)
    writer.writerows(rng.choice([[], [["My layers, 2024"], []], [["sep=;"]], [["Exported", 2024, ""]], [["# note"]]]))
    writer.writerow([rng.choice([str.upper, str.title, str])(name) for name in columns] + padding)
    for row in ROWS:
        writer.writerow([spell(row[name]) if name in row else "dense é" for name in columns] + padding)
        writer.writerows(rng.choice([[], [[]], [[""] * 5]]))
    assert cases_of(text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))) == EXPECTED


@pytest.mark.parametrize(
    "text",
    [
        "m n k count\n3  1024 7 2\n16 5 2048 1\n",
        "| m | n | k | count |\n|---|---|---|---|\n| 3 | 1024 | 7 | 2 |\n| 16 | 5 | 2048 | 1 |\n",
        ",m,n,k,count\n0,3,1024,7,2\n1,16,5,2048,1\n",
        "m;n;k;count\n3,0;1.024;7;2\nm;n;k;count\n16;5;2.048;\n",
        "m,n,k\n3,1024,7\n16,5,2048\n3,1024,7\n",
    ],
)
def test_other_layouts(cases_of, text):
    assert cases_of(text) == EXPECTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "needs a row of column names"),
        ("m,n,k\n", "needs a row of column names"),
        ("1,2,3\n4,5,6\n", "needs a row of column names"),
        ("m,n,k,cuont\n1,2,3,4\n", 'no column "cuont" \\(did you mean "count"'),
        ("m,n\n1,2\n", "needs the column k"),
        ("m,n,k,M\n1,2,3,4\n", '"m" is there twice'),
        ("m,n,k\n1,2,3\n1,2\n", "line 3: has too few cells"),
        ("m,n,k\n1,2,3\n1,2,3,4\n", 'line 3: "4" is under no column'),
        ("m,n,k\n1,,3\n", "line 2: n is empty"),
        ("m,n,k\n\n1,2.5,3\n", 'line 3: n is "2.5"'),
        ("m;n;k\n1;1.000;3\n", 'n is "1.000"'),
        ("m,n,k\n#DIV/0!,2,3\n1,2,3\n", 'line 2: m is "#DIV/0!"'),
        ("m,n,k\nx,y,z\n1,2,3\n", 'no column "x"'),
        ("m,n,k\n1,-2,3\n", "must not be negative"),
        ("m,n,k\n1,0,3\n", "would be empty"),
        ("m,n,k,count\n1,2,3,0\n", "at least 1"),
        ("m,n,k\n1,1e99,3\n", "the limit is"),
        ("m,n,k\n100000,100000,3\n", "line 2: .* 10,000,000,000 elements"),
        ("m,n,k\n" + "1,2,3\n" * 10_001, "the limit is 10,000"),
    ],
    ids=lambda value: value[:24],
)
def test_bad_tables_name_the_cause(cases_of, text, cause):
    with pytest.raises(KregError, match=f"shapes.csv: .*{cause}"):
        cases_of(text)


def test_overrides_and_batches_sweep_every_row(cases_of):
    found = cases_of("m,n,k\n3,4,5\n", {"k": [8, 9]}, batches=[1, 2])
    assert [name for name, _ in found] == ["a=3x8,b=8x4", "a=3x9,b=9x4", "a=6x8,b=8x4", "a=6x9,b=9x4"]


@pytest.mark.parametrize("name", shipped_tables())
def test_every_shipped_table_gives_cases(registry, name):
    table = read_table(name)
    ops = described_ops(registry, table, registry.names)
    assert all(table_cases(registry, registry.forms(op)[0], table) for op in ops)


def test_shipped_names():
    assert read_table("ResNet50").path.name == "resnet50_conv.csv"
    for name in ("mobilenet", "resnet50.csv", "resnet5O_conv"):
        with pytest.raises(KregError, match="neither a file nor a shipped table"):
            read_table(name)


def test_keywords_agree_with_python():
    rng = random.Random(0)

    def expression(depth):
        if not depth or rng.random() < 0.2:
            return rng.choice("abc")
        return rng.choice(["{} and {}", "{} or {}", "not {}", "({})"]).format(
            expression(depth - 1), expression(depth - 1)
        )

    for _ in range(300):
        text, name = expression(4), "".join(rng.sample("ABC", rng.randrange(4)))
        assert keyword_matcher(text)(name) == eval(text, {letter: letter.upper() in name for letter in "abc"})


@pytest.mark.parametrize("text", ["a b", "a and", "(a", "a)", "or a", "()", "(" * 5000])
def test_bad_keywords(text):
    with pytest.raises(KregError, match="-k"):
        keyword_matcher(text)
