"""Through a real sshd on loopback, under qemu, and as for shipped profiles. `.ci/devices` sets up and runs these."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import kreg
from kreg.capture.models import DEFAULT_PACK

pytestmark = pytest.mark.devices
FAULTS = Path(__file__).parent.parent / "faults"
CORE_OPS = ("Conv2D", "DepthwiseConv2dNative", "MatMul", "Softmax", "MaxPool", "Mean", "Sub", "Relu")
SHELL_TOOLS = ("sh", "mkdir", "chmod", "uname", "cat", "wc", "mv", "rm")


@pytest.fixture(scope="module")
def stand_ins():
    if not os.environ.get("KREG_STAND_INS"):
        pytest.skip("run this through .ci/devices")
    return Path(os.environ["KREG_STAND_INS"])


@pytest.fixture
def serve(stand_ins, script, board_at, tmp_path, monkeypatch):
    """Starts an sshd whose logins have these variables, and only these programs on their path."""
    home, host = tmp_path / "board", stand_ins / "host"
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin", f"{host}/usr/bin", f"{host}/usr/sbin"])
    libraries = {"LD_LIBRARY_PATH": f"{host}/usr/lib/x86_64-linux-gnu"}

    def start(programs, **variables):
        (home / "bin").mkdir(parents=True, exist_ok=True)
        for name in programs:
            (home / "bin" / name).symlink_to(shutil.which(name))
        for key in ("host_key", "key"):
            subprocess.run(
                [shutil.which("ssh-keygen", path=path), "-qN", "", "-ted25519", "-f", home / key], check=True
            )
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        settings = " ".join(f'{name}="{value}"' for name, value in ({"PATH": home / "bin"} | variables).items())
        login = script(home / "login", f'#!/bin/sh\nexec env -i HOME={home} {settings} sh -c "$SSH_ORIGINAL_COMMAND"')
        (home / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{port}\nHostKey {home}/host_key\nAuthorizedKeysFile {home}/key.pub\n"
            f"AuthenticationMethods publickey\nStrictModes no\nUsePAM no\nPidFile none\nDisableForwarding yes\n"
            f"SetEnv HOME={home}\nForceCommand {login}\n"
        )
        (home / "known_hosts").write_text(f"[127.0.0.1]:{port} {(home / 'host_key.pub').read_text()}")
        command = [shutil.which("sshd", path=path), "-De", "-f", home / "sshd_config"]
        server = stack.enter_context(subprocess.Popen(command, env=libraries, stderr=subprocess.PIPE))
        stack.callback(server.terminate)
        assert b"listening" in server.stderr.readline()
        options = f"-F none -i {home}/key -oIdentitiesOnly=yes -oUserKnownHostsFile={home}/known_hosts"
        client = f'#!/bin/sh\necho $$ >> "$0.pids"\nexec {shutil.which("ssh", path=path)} {options} "$@"'
        monkeypatch.setenv("KREG_SSH", str(script(home / "ssh", client)))
        return board_at(home, home / "ssh"), f"ssh://127.0.0.1:{port}"

    with contextlib.ExitStack() as stack:
        yield start


@pytest.fixture
def with_compiler(serve, fast_runtime):
    return serve((*SHELL_TOOLS, "cc", "as", "ld"), **fast_runtime)


def test_planted_faults_get_the_verdicts_of_a_local_run(with_compiler, kreg_cli, cpu_devices):
    board, address = with_compiler

    def verdicts(device):
        request = ["--registry", FAULTS / "registry.toml", "--kernel", "[bg][ao][do]*", "--quick", "--timeout", 2]
        rows = kreg_cli("test", "Relu", "Softmax", *request, "--device", device, "--json", status=1).json
        first_failures = {}
        for row in rows["results"]:
            if first_failures.get(kernel := (row["op"], row["kernel"]), ["pass"])[0] == "pass":
                first_failures[kernel] = row["status"], row["case"], row["message"].partition(":")[0]
        return first_failures

    local = verdicts(cpu_devices[0].platform)
    assert verdicts(address) == local
    assert {status for status, _, _ in local.values()} >= {"pass", "fail", "crash", "timeout"}
    assert not board.agents()


def test_tuning_survives_a_cut_connection_and_a_model_then_runs(with_compiler, kreg_cli, home):
    board, address = with_compiler
    command = [sys.executable, "-m", "kreg", "tune", "matmul", "--trials", "6", "--device", address, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as tuning:
        while tuning.poll() is None and len(list(board.home.glob(".cache/kreg/agent/store/binary-*"))) < 5:
            time.sleep(0.02)
        for pid in board.ssh.with_suffix(".pids").read_text().split():
            with contextlib.suppress(OSError):
                if str(board.home) in Path(f"/proc/{pid}/cmdline").read_text():
                    os.kill(int(pid), signal.SIGKILL)
        out, err = tuning.communicate()
    assert tuning.returncode == 0 and "reconnecting" in err, out + err
    assert all(row["best_us"] and not row["rejected"] for row in json.loads(out)["results"])

    assert kreg_cli("run", DEFAULT_PACK, "--check", "--profile", "--device", address).out
    here, there = kreg.load(DEFAULT_PACK), kreg.load(DEFAULT_PACK, device=address)
    inputs = [np.random.default_rng(0).random(tensor.shape, "f") for tensor in here.inputs.values()]
    expected = here(*inputs)
    for name, array in there(*inputs).items():
        np.testing.assert_allclose(array, expected[name], rtol=1e-3, atol=1e-4)


def test_an_aarch64_agent_under_qemu(serve, stand_ins, script, kreg_cli, tmp_path):
    arm, host = stand_ins / "arm64", stand_ins / "host"
    script(tmp_path / "board/bin/uname", '#!/bin/sh\n[ "$1" = -m ] && echo aarch64 || echo Linux')
    qemu = shutil.which("qemu-aarch64", path=f"{host}/usr/bin:{os.environ['PATH']}")
    linker = shutil.which("aarch64-linux-gnu-ld", path=f"{host}/usr/bin:{os.environ['PATH']}")
    # PoCL links each kernel, and qemu leaves the programs that it starts to this machine.
    link = f'LD_LIBRARY_PATH={host}/usr/lib/x86_64-linux-gnu exec {linker} --sysroot={arm} "$@"'
    script(tmp_path / "linker/ld", f"#!/bin/sh\n{link}")
    _, address = serve(
        [tool for tool in SHELL_TOOLS if tool != "uname"],
        LD_LIBRARY_PATH=host / "usr/lib/x86_64-linux-gnu",
        KREG_WRAPPER=f"{qemu} -L {arm} -cpu cortex-a72 -E LD_LIBRARY_PATH={arm}/usr/lib/aarch64-linux-gnu",
        OCL_ICD_VENDORS=arm / "etc/OpenCL/vendors",
        COMPILER_PATH=tmp_path / "linker",
        LIBRARY_PATH=arm / "usr/lib/gcc/aarch64-linux-gnu/12",
    )
    [device] = kreg_cli("devices", "--device", address, "--json").json["devices"]
    assert (device["arch"], device["vector_width"], device["works"]) == ("neon", 4, True)
    request = ["--kernel", "plain", "-k", "captured", "--no-fuse", "--device", address, "--json"]
    rows = kreg_cli("test", "MatMul", "Softmax", "MaxPool", *request).json["results"]
    assert {row["op"] for row in rows if row["status"] == "pass"} == {"MatMul", "Softmax", "MaxPool"}


@pytest.mark.parametrize("target", ["adreno_650", "powervr_ge8320", "raspberry_pi3_vc4cl"])
def test_the_core_ops_keep_to_a_profile(kreg_cli, target):
    rows = kreg_cli("test", *CORE_OPS, "--quick", "--no-fuse", "--target", target, "--json").json["results"]
    assert {row["op"] for row in rows if row["status"] == "pass"} >= set(CORE_OPS)
