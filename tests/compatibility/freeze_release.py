"""Stores, for test_release.py, what a release of kreg writes and what its interface is.

    PYTHONPATH=RELEASE_CHECKOUT python freeze_release.py release_0.1

The folder's project/ is written by hand. Its stored.zip and interface.json are made here, once, and never again.
"""

import importlib
import inspect
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import click
import numpy as np

ROW = "--shapes shapes.csv"
# These leave what a user would have stored.
STORING = (
    "capture model.onnx -o onnx.pack --batch 2",
    "capture model.pb -o tensorflow.pack --batch 2 --compress",
    "capture model.tflite -o tflite.pack",
    "test Bump --quick --model onnx.pack --save-reference --name references",
    f"test Relu {ROW} --kernel mine --set WG=8 --set WRONG=0,1 --name faulty",
    f"tune Relu {ROW} --kernel mine --name raw",
    f"tune SquaredLength {ROW} --name template",
    "tune MatMul Softmax Relu --model tensorflow.pack --kernel plain --trials 1 --name built-in",
    f"bench Relu {ROW} --name timed",
    "run onnx.pack --check --profile --name model",
    "report -o report.html",
    "winners export winners.toml",
    "export onnx.pack -o exported",
)
# These run in that folder afterwards, on the release and then in the tests.
USING = (
    "devices",
    "cache",
    "list",
    "runs",
    "runs 2",
    "runs 2.1",
    "compare raw timed",
    "winners list",
    "inspect onnx.pack",
    "capture model.onnx -o again.pack --batch 2",
    f"show SquaredLength {ROW}",
    f"test Relu {ROW} --kernel mine --set WG=8 --set WRONG=0,1 --junit junit.xml --no-record",
    "test Distances --quick -x -k normal --model onnx.pack",
    f"tune Relu {ROW} --kernel plain --trials 1 --strategy random --seed 1",
    f"bench SquaredLength {ROW} --repeat 2",
    "replay last",
    "run onnx.pack --check --profile --trace trace.json --memory 64M --save-outputs outputs.npz",
    "export onnx.pack -o portable --target portable",
    "export onnx.pack -o described --target device.json",
    "winners import winners.toml --op Softmax",
)
CALLABLES = (
    *(f"kreg:{name}" for name in ("load", "fuse", "constant", "ops.using")),
    *(f"kreg.onnx:{name}" for name in ("prepare", "run_model", "run_node", "supports_device", "is_compatible")),
    *(f"kreg.mokt:{name}" for name in ("TestData", "TestEnvironment", "test_kernel_from_file")),
    "kreg.authoring.reference:reference",
    "kreg.core.sample:Sample",
)
_OPEN_ENDED = ("config", "versions", "counts", "outputs", "inputs", "plan")  # keyed by the user's own names


def key_paths(value, prefix=""):
    """Such as "results.status"."""
    if isinstance(value, list):
        return {path for item in value for path in key_paths(item, prefix)}
    paths = set()
    for key, item in value.items() if isinstance(value, dict) else ():
        paths |= {prefix + key, *(() if key in _OPEN_ENDED else key_paths(item, f"{prefix}{key}."))}
    return paths


def flags():
    """Each command's flags, and the choices of those that have some."""
    from kreg.cli import COMMANDS, cli

    found = set()
    for name in COMMANDS:
        command = cli.get_command(click.Context(cli), name)
        for words, part in {"": command, **getattr(command, "commands", {})}.items():
            for option in part.params:
                choices = ["", *getattr(option.type, "choices", ())]
                spellings = [flag for flag in option.opts if flag.startswith("-")]
                found |= {
                    " ".join(f"{name} {words} {flag} {choice}".split()) for flag in spellings for choice in choices
                }
    return sorted(found)


def signature_of(name):
    module, _, path = name.partition(":")
    found = importlib.import_module(module)
    for part in path.split("."):
        found = getattr(found, part)
    return inspect.signature(found)


def parameters(name):
    """Those that can be given by position, in order; and all that can be given by name."""
    found = signature_of(name).parameters.values()
    by_position = [p.name for p in found if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    by_name = [p.name for p in found if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)]
    required = [p.name for p in found if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return {"by_position": by_position, "by_name": by_name, "required": required}


def registry_keys():
    from kreg.registry import schema

    tables = ("OpTable", "OpError", "KernelTable", "KernelError", "LaunchTable")
    return sorted(f"{table}.{key}" for table in tables for key in getattr(schema, table).__struct_fields__)


def kernel_names():
    from kreg.core.files import BUILTIN
    from kreg.registry import load_registry

    registry = load_registry([BUILTIN / "registry.toml"])
    return {op: " ".join(kernel.name for kernel in registry.kernels(op)) for op in registry.names}


def write_models():
    import onnx.parser
    import tensorflow as tf

    text = '<ir_version: 8, opset_import: ["" : 17]> g (float[N, 3] x) => (float[N, 4] y)'
    weights = f"<float[3, 4] w = {{{', '.join(['1'] * 12)}}}>"
    onnx.save(onnx.parser.parse_model(f"{text} {weights} {{ p = MatMul(x, w) y = Relu(p) }}"), "model.onnx")
    rng = np.random.default_rng(0)
    filters, dense = rng.normal(size=(2, 2, 3, 4)).astype("f"), rng.normal(size=(16, 5)).astype("f")

    def network(x):
        features = tf.nn.relu(tf.nn.conv2d(x, filters, 1, "VALID") + 0.1)
        return tf.nn.softmax(tf.reshape(features, (-1, 16)) @ dense, name="y")

    with tf.Graph().as_default() as graph:
        network(tf.compat.v1.placeholder(tf.float32, (None, 3, 3, 3), "x"))
    Path("model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    function = tf.function(network).get_concrete_function(tf.TensorSpec((1, 3, 3, 3), name="x"))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module())
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([rng.normal(size=(1, 3, 3, 3)).astype("f")] for _ in range(20))
    Path("model.tflite").write_bytes(converter.convert())


def kreg(line):
    done = subprocess.run([sys.executable, "-m", "kreg", *shlex.split(line)], capture_output=True, text=True)
    assert done.returncode in (0, 1) and "Traceback" not in done.stderr, f"{line}: {done.stderr}"
    return done


def write_pack_outputs():
    import kreg as api

    for name in ("onnx", "tensorflow", "tflite"):
        model = api.load(f"{name}.pack")
        ((key, spec),) = model.inputs.items()
        x = np.random.default_rng(1).normal(size=(5, *spec.shape[1:])).astype(spec.dtype)
        np.savez(f"{name}.npz", **{f"in {key}": x}, **{f"out {key}": value for key, value in model(x).items()})


def describe_device():
    subprocess.run(["cmake", "-S", "exported", "-B", "build"], check=True)
    subprocess.run(["cmake", "--build", "build"], check=True)
    Path("device.json").write_bytes(subprocess.check_output(["build/selftest", "--describe"]))


def main(folder):
    work = Path(tempfile.mkdtemp()) / "project"
    shutil.copytree(folder / "project", work)
    os.chdir(work)
    os.environ["KREG_HOME"] = str(work / "home")
    write_models()
    for line in STORING:
        kreg(line)
    for path in Path("references").rglob("*.npz"):
        if path.stat().st_size > 4000:  # the small ones show as much
            path.unlink()
    write_pack_outputs()
    describe_device()
    runs = [
        json.loads(kreg(f"runs {run['id']} --json").stdout) for run in json.loads(kreg("runs --json").stdout)["runs"]
    ]
    shown = {"runs": runs, "winners": json.loads(kreg("winners list --json").stdout), "trials": kreg("trials").stdout}
    with zipfile.ZipFile(folder / "stored.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("shown.json", json.dumps(shown))
        kept = ("model.*", "*.pack", "*.npz", "winners.toml", "device.json", "home/results.sqlite")
        for pattern in (*kept, "references/**/*.npz", "exported/**/*"):
            for path in sorted(Path().glob(pattern)):
                archive.write(path)
    write_interface(folder)


def write_interface(folder):
    subprocess.run([sys.executable, "program.py"], check=True)
    commands = {}
    for line in USING:
        done = kreg(f"{line} --json")
        commands[line] = {"status": done.returncode, "keys": " ".join(sorted(key_paths(json.loads(done.stdout))))}
    interface = {"commands": commands, "flags": flags(), "registry_keys": registry_keys(), "kernels": kernel_names()}
    interface["callables"] = {name: parameters(name) for name in CALLABLES}
    (folder / "interface.json").write_text(json.dumps(interface, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
