import os
import shutil
from dataclasses import replace

import numpy as np
import pytest

from kreg.codegen import loading, locate, lower
from kreg.core.errors import BuildError, KregError
from kreg.core.problem import Step, Tensor
from kreg.registry import load_registry

MAKO = '[kernel.Relu.mine]\nsource = "relu.cl.mako"\ntune = { WG = [4] }'
RAW = """
[kernel.Relu.mine]
source = "relu.cl"
tune = { WG = [4], FAST = [true] }
launch = [{ entry = "relu", args = ["x", "y", "int32(y.size)"], items = ["y.size"], local = ["WG"] }]
"""
RELU = """
__kernel void relu(__global const float *x, __global float *y, int n) {
    if (get_global_id(0) < n) y[get_global_id(0)] = fmax(x[get_global_id(0)], FLOOR);
}
"""
X = np.arange(-5, 5, dtype=np.float32)


def relu(registry, const=False):
    return registry.problem("Relu", {"x": Tensor((10,), const=const)})


def edit_unseen(path, old, new):
    """Keeps the size and the date, so that only the content shows the change."""
    before = path.stat()
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_raw_kernel_gets_defines_rounded_items_and_a_trailing_epilogue(own, plan_of, execute):
    registry = own(RAW + 'options = ["-DFLOOR=0.0f"]', {"relu.cl": RELU})
    problem = registry.with_epilogue(relu(registry), [Step("Neg")], {})
    plan = plan_of(registry, problem)
    assert plan.programs[0].options == ("-DWG=4", "-DFAST=1", "-DFLOOR=0.0f")
    assert plan.launches[0].items == (12,)
    np.testing.assert_array_equal(execute(plan, problem, x=X), -np.maximum(X, 0))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("int32(y.size)", "y.size", "give a scalar its type"),
        ("int32(y.size)", "int8(300)", "does not fit"),
        ('["y.size"]', '["y.size / 4"]', "not a whole number"),
        ('["y.size"]', '["2**60"]', "the limit is"),
        ('["WG"]', '["WG - 4"]', "positive whole numbers"),
        ('["WG"]', '["WGS"]', 'did you mean "WG"'),
        ("tune =", 'scratch = { t = "2**40" }\ntune =', "32-bit indexing"),
        ("tune =", 'options = ["-include a.h"]\ntune =', "would miss changes"),
    ],
)
def test_a_bad_launch_is_refused(own, plan_of, old, new, message):
    registry = own(RAW.replace(old, new), {"relu.cl": RELU})
    with pytest.raises(KregError, match=message):
        plan_of(registry, relu(registry))


def test_includes_are_pasted_in_and_never_stale(own, plan_of, execute, tmp_path):
    files = {
        "relu.cl": '#include "a.h"\n#include <b.h> // again\n/*\n#include "a.h"\n*/\n#if 0\n#include "no.h"\n#endif'
        + RELU,
        "a.h": '/* a */\n#include "headers/b.h"\n#define FLOOR lowest()',
        "headers/b.h": "#pragma once\nstatic float lowest(void) { return 0; }",
    }
    registry = own(RAW + 'options = ["-I headers"]', files)
    problem = relu(registry)
    np.testing.assert_array_equal(execute(plan_of(registry, problem), problem, x=X), np.maximum(X, 0))
    edit_unseen(tmp_path / "headers/b.h", "return 0", "return 2")
    np.testing.assert_array_equal(execute(plan_of(registry, problem), problem, x=X), np.maximum(X, 2))


@pytest.mark.parametrize(
    ("header", "message"), [("\nnonsense here;", r"a\.h:3"), ('#include "gone.h"', r"no file gone\.h")]
)
def test_an_error_in_an_include_names_it(own, plan_of, execute, header, message):
    registry = own(RAW, {"relu.cl": '#include "a.h"' + RELU, "a.h": f"#define FLOOR 0.0f\n{header}\n"})
    with pytest.raises(BuildError, match=message):
        execute(plan_of(registry, relu(registry)), relu(registry), x=X)


def test_a_changed_library_or_module_changes_the_plan(own, plan_of, tmp_path):
    files = {
        "relu.cl.mako": '<%namespace name="lib" file="lib/a.mako"/>${lib.one()} ${plan.module("m.py").TWO}',
        "lib/a.mako": '<%def name="one()">first</%def>',
        "m.py": "from .n import TWO",
        "n.py": "TWO = 222",
    }
    registry = own(MAKO, files)
    assert plan_of(registry, relu(registry)).programs[0].source == "first 222\n"
    edit_unseen(tmp_path / "lib/a.mako", "first", "again")
    edit_unseen(tmp_path / "n.py", "222", "333")
    registry = load_registry([tmp_path])
    assert plan_of(registry, relu(registry)).programs[0].source == "again 333\n"


def test_a_loopy_kernel_follows_the_files_that_it_imports(own, plan_of, tmp_path):
    build = """
    import loopy as lp
    from .deep.floor import FLOOR
    def build(y):
        args = [lp.GlobalArg(name, "float32", shape=y.size) for name in "xy"]
        return lp.make_kernel(f"{{[i]: 0 <= i < {y.size}}}", f"y[i] = x[i] + {FLOOR}", args, lang_version=(2018, 2))
    """
    registry = own('[kernel.Relu.mine]\nsource = "k.py:build"', {"k.py": build, "deep/floor.py": "FLOOR = 123"})
    assert "123" in plan_of(registry, relu(registry)).programs[0].source
    edit_unseen(tmp_path / "deep/floor.py", "123", "456")
    registry = load_registry([tmp_path])
    assert "456" in plan_of(registry, relu(registry)).programs[0].source


def test_a_function_in_a_template_sees_every_name(own, plan_of):
    registry = own(MAKO, {"relu.cl.mako": "<%\ndef f(v): return [lane(v, i, WG) for i in (0, 1)]\n%>${f('v')[1]}"})
    assert plan_of(registry, relu(registry)).programs[0].source == "v.s1\n"


def test_compiled_templates_are_reused_unless_damaged(own, plan_of, home, monkeypatch):
    registry = own(MAKO, {"relu.cl.mako": "${WG * 2}"})
    compiled, real = [], loading._compile
    monkeypatch.setattr(loading, "_compile", lambda *args: compiled.append(args) or real(*args))

    def as_a_new_process():
        loading._load.cache_clear()
        assert plan_of(registry, relu(registry)).programs[0].source == "8\n"
        return len(compiled)

    assert (as_a_new_process(), as_a_new_process()) == (1, 1)
    (stored,) = (home / "sources").iterdir()
    stored.write_bytes(stored.read_bytes()[:-9] + b"damaged!!")
    assert as_a_new_process() == 2


def test_a_plan_does_not_depend_on_where_its_files_are(own, plan_of, tmp_path, tmp_path_factory):
    registry = own(MAKO, {"relu.cl.mako": '#include "a.h"\n${WG}', "a.h": "// a"})
    moved = load_registry([shutil.copytree(tmp_path, tmp_path_factory.mktemp("moved") / "copy")])
    assert plan_of(registry, relu(registry)).key == plan_of(moved, relu(moved)).key


PACKING = """
<% ones, sums, spare = plan.packed("ones", 10), plan.packed("sums", 10, "float16"), plan.scratch("spare", 10) %>
${kernel("fill", ones, items=[10], once=True)} { ${ones.store("get_global_id(0)", "1.0f")}; }
${kernel("pack", x, ones, sums, items=[10], once=True)} {
    const int i = get_global_id(0);
    ${sums.store("i", f"{x.load('i')} + {ones.load('i')}")};
}
${kernel("shift", sums, spare, items=[10], by=-1.0)} {
    ${spare.store("get_global_id(0)", sums.load("get_global_id(0)") + " + by")};
}
${kernel("relu", spare, y, items=[10])} {
    ${y.store("get_global_id(0)", f"fmax({spare.load('get_global_id(0)')}, 0.0f)")};
}
"""


@pytest.mark.parametrize("const", [True, False])
def test_only_constants_are_packed_once(own, plan_of, execute, const):
    registry = own(MAKO, {"relu.cl.mako": PACKING})
    problem = relu(registry, const)
    plan = plan_of(registry, problem)
    assert [launch.once for launch in plan.launches] == [const, const, False, False]
    assert [buffer.role for buffer in plan.buffers[2:]] == ["packed" if const else "scratch"] * 2 + ["scratch"]
    np.testing.assert_array_equal(execute(plan, problem, x=X), np.maximum(X, 0))


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("// WGS\n\n${WGS}", r'relu\.cl\.mako:3: unknown name "WGS" \(did you mean "WG"'),
        ("a\n<%\nb = 1\nc = b // 0\n%>", r"relu\.cl\.mako:4: ZeroDivisionError"),
        ("a\n\n% if WG:\nb", r"relu\.cl\.mako:3: Unterminated control keyword"),
        ("a\n${1 +}", r"relu\.cl\.mako:2: \(SyntaxError\)"),
        ('<%namespace name="lib" file="lib.mako"/>\n${lib.bad()}', r"lib\.mako:2: IndexError"),
        ('<%namespace name="lib" file="libs.mako"/>\n${lib.bad()}', r'did you mean "lib\.mako"'),
    ],
)
def test_an_error_in_a_template_names_its_line(own, plan_of, template, message):
    registry = own(MAKO, {"relu.cl.mako": template, "lib.mako": '<%def name="bad()">\n${x.shape[7]}\n</%def>'})
    with pytest.raises(BuildError, match=message):
        plan_of(registry, relu(registry))


BROKEN = """
// A header.
<%namespace name="lib" file="lib.mako"/>
## Not in the source.
${kernel("relu", x, y, items=[y.size], local=[WG])} {
% for step in range(3):
    const int v${step} = ${step};

% endfor
    ${lib.part()}
    ${y.store("0", plan.expr(["0.0f"]))};
    v0 + oops;
}
"""


def test_a_compilers_error_names_the_template_line_too(own, plan_of, execute, device):
    library = '<%def name="part()">\nint fine;\nfine = whoops;\n</%def>'
    registry = own(MAKO, {"relu.cl.mako": BROKEN, "lib.mako": library})
    problem = relu(registry)
    plan = plan_of(registry, problem)
    with pytest.raises(BuildError) as raised:
        execute(plan, problem, x=X)
    message = locate(str(raised.value), registry, registry.kernel("Relu", "mine"), problem, {"WG": 4}, device)
    line = plan.programs[0].source.splitlines().index("    v0 + oops;") + 1
    assert f"rendered line {line} is {registry.kernel('Relu', 'mine').path}:11: v0 + oops;" in message
    assert "lib.mako:3: fine = whoops;" in message


def test_a_tests_build_error_names_the_template_line(own, trials):
    registry = own(MAKO, {"relu.cl.mako": BROKEN, "lib.mako": '<%def name="part()"></%def>'})
    (trial,) = trials(registry, "Relu", most=1)
    assert trial.status == "build-error"
    assert "relu.cl.mako:11" in trial.message


@pytest.mark.parametrize(("kind", "width", "hinted"), [("cpu", 16, True), ("cpu", 1, False), ("gpu", 4, False)])
def test_vector_kernels_on_a_cpu_are_not_vectorised_again(registry, device, kind, width, hinted):
    config = {"VEC": width, "WG": 64}
    plan = lower(registry, registry.kernel("Relu", "plain"), relu(registry), config, replace(device, kind=kind))
    assert ("vec_type_hint" in plan.programs[0].source) == hinted
