"""The agent, through a pipe. Those that need sshd or an emulator are in test_real_links.py."""

import contextlib
import fcntl
import json
import os
import random
import signal
import struct
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace

import numpy as np
import pytest

import kreg
from kreg.capture.models import DEFAULT_PACK
from kreg.check.runner import LocalRunner
from kreg.check.verify import Job
from kreg.check.workload import Expected, Tolerance, Workload
from kreg.core.errors import BuildError, DoesNotFit, KregError
from kreg.core.plan import Buffer, Launch, Plan, Program
from kreg.core.shared import Shared
from kreg.runtime.devices import pick_device
from kreg.runtime.executable import Executable
from kreg.runtime.guards import Guards
from kreg.runtime.remote import install, link
from kreg.runtime.remote.address import Address
from kreg.runtime.remote.protocol import COMMANDS, CONSTANTS, digest_of, encode
from kreg.runtime.session import Session

COUNT = 1 << 16
X = np.random.default_rng(0).normal(size=COUNT).astype("f")


def plan_of(body, entry="k"):
    source = f"__kernel void k(__global float *x, __global float *y) {{ const int i = get_global_id(0); {body} }}"
    buffers = (Buffer("x", "input", "float32", COUNT), Buffer("y", "output", "float32", COUNT))
    return Plan((Program(source),), buffers, (Launch(0, entry, ("x", "y"), (COUNT,), (64,)),))


def job_of(body):
    workload = Workload(inputs={"x": X}, expected={"y": Expected(-X, None)}, shapes={"y": X.shape})
    return Job(plan_of(body), Shared(workload), Tolerance())


@pytest.fixture
def remote(board):
    return pick_device("ssh://board")


def wait_until(condition):
    give_up = time.monotonic() + 20
    while not condition() and time.monotonic() < give_up:
        time.sleep(0.05)
    return condition()


@pytest.mark.parametrize(
    "text",
    [
        *("ssh://-oProxyCommand=x", "ssh://-l@h", "ssh://a b", "ssh://h;ls", "ssh://$(ls)", "ssh://u@`ls`", "ssh://"),
        *("ssh://h:0", "ssh://h:70000", "ssh://h\n", "adb://-e", "adb://a'b", "telnet://h"),
    ],
)
def test_no_part_of_an_address_becomes_an_option_or_shell_text(text):
    with pytest.raises(KregError, match="not a device's address"):
        Address.parse(text)


def test_addresses_become_commands(monkeypatch):
    monkeypatch.setenv("KREG_SSH", "env 'A=b c'")
    monkeypatch.setenv("KREG_ADB", "env")
    address = Address.parse("ssh://pi@[::1]:2222/mali g52")
    assert (str(address), address.text) == ("ssh://pi@[::1]:2222", "mali g52")
    assert address.command("a b") == ["env", "A=b c", "-T", "-p", "2222", "--", "pi@::1", "sh -c 'a b'"]
    assert Address.parse("adb://10.0.0.2:5555").command("a")[1:] == ["-s", "10.0.0.2:5555", "shell", "-T", "sh -c a"]
    assert Address.parse("adb:///adreno").command("a")[1:] == ["shell", "-T", "sh -c a"]


def test_the_agent_is_put_in_a_private_folder_and_describes_the_same_device(board, remote, cpu_devices):
    assert replace(remote, address="") in cpu_devices and remote.address == "ssh://board"
    assert (board.home / "agent").stat().st_mode & 0o077 == 0
    assert len(list(board.home.glob("agent/agent-*"))) == 1 and not list(board.home.glob("agent/new-*"))


@pytest.mark.devices
def test_verdicts_are_those_of_a_local_run_and_leave_no_process(board, remote):
    bodies = {
        "y[i] = -x[i];": "",
        "y[i + 1] = y[i] = -x[i];": "past the end of y",
        "y[i] = -x[i]; x[i] = 0;": "input modified",
        "if (i) y[i] = -x[i];": "output not written",
        "y[i + 9000000] = 0;": "SIGSEGV",
        "while (((volatile __global float *)x)[0] < 99);": "the kernel k did not finish within 1 s",
        "nonsense": "build error",
    }
    with contextlib.closing(LocalRunner(remote, timeout=1, slots=1)) as runner:
        for body, words in bodies.items():
            trial = runner.check(job_of(body))
            assert trial.passed != bool(words) and words in trial.message
    assert wait_until(lambda: not board.agents())


@pytest.mark.devices
def test_a_cut_link_and_a_shutdown_are_no_verdict(board, remote):
    with contextlib.closing(LocalRunner(remote, slots=1)) as runner:
        job = job_of("y[i] = -x[i];")
        assert runner.check(job).passed
        for ending in (signal.SIGKILL, signal.SIGTERM):
            assert wait_until(lambda: len(board.agents()) == 2)
            supervisor, worker = sorted(board.agents(), key=lambda pid: os.getpgid(pid) == pid)
            os.kill(supervisor if ending == signal.SIGKILL else worker, ending)
            trial = runner.measure(job)
            assert trial.passed and 0 < trial.us < 1e5 and not trial.compiled


@pytest.mark.devices
def test_a_call_that_loses_its_link_says_so_and_the_next_reconnects(board, monkeypatch):
    model = kreg.load(DEFAULT_PACK, device="ssh://board")
    inputs = [np.ones(tensor.shape, "f") for tensor in model.inputs.values()]
    expected, pump = model(*inputs), link.Link._pump

    def reboot():
        for pid in board.agents():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def cut_first(self, unsent):
        reboot()
        return pump(self, unsent)

    with monkeypatch.context() as during, pytest.raises(KregError, match="the link to ssh://board was lost"):
        during.setattr(link.Link, "_pump", cut_first)
        model(*inputs)
    np.testing.assert_equal(model(*inputs), expected)
    reboot()


def test_a_silent_link_is_lost(board, remote, monkeypatch):
    session = Session.open(remote)
    monkeypatch.setattr(link, "SILENCE_SECONDS", 0.3)
    stopped = board.agents()
    for pid in stopped:
        os.kill(pid, signal.SIGSTOP)
    with pytest.raises(link.LinkLost, match="silent"):
        session.finish()
    for pid in stopped:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)
    assert not session.alive and wait_until(lambda: not board.agents())


def test_tensors_cross_once_and_a_known_output_not_at_all(remote, monkeypatch):
    crossed, read, write = [], os.read, os.write

    def checked_run(session, guards):
        crossed.clear()
        buffers = guards.surround(plan := plan_of("y[i] = 2 * x[i];"))
        executable = Executable(session, plan, {name: buffer.inner for name, buffer in buffers.items()})
        buffers["x"].load(0x7FC0, X + 1)
        buffers["y"].load(0x7FC1)
        executable.run_within(10)
        for buffer in buffers.values():
            buffer.fetch()
            assert not buffer.stray_writes().size
        assert buffers["x"].holds(X + 1) and buffers["y"].holds(2 * (X + 1))
        return round(sum(crossed) / X.nbytes, 1)

    first, second = Session.open(remote), Session.open(remote)
    monkeypatch.setattr(os, "read", lambda *args: (data := read(*args), crossed.append(len(data)))[0])
    monkeypatch.setattr(os, "write", lambda *args: (count := write(*args), crossed.append(count))[0])
    guards = Guards.of(first)
    assert [checked_run(first, guards), checked_run(first, guards)] == [2, 0]
    assert checked_run(second, Guards.of(second)) == 1  # the input was on the target's disk


def test_timing_waits_for_other_agents_work_and_not_for_their_links(board, remote):
    timer, other = Session.open(remote), Session.open(remote)
    watch = timer.stopwatch(Executable(timer, plan_of("y[i] = -x[i];")).enqueue)
    other.fill(other.allocate(16), 7, 0, 16)
    os.write(other.link._to, other.link._batch)  # and the rest of that batch never comes
    assert watch.sample() > 0
    at_work = os.open(board.home / "agent/store", os.O_RDONLY)
    fcntl.flock(at_work, fcntl.LOCK_SH)
    timer.finish()
    with ThreadPoolExecutor() as pool:
        sample = pool.submit(watch.sample)
        waited = wait([sample], 0.2).not_done
        os.close(at_work)
    assert waited and sample.result() > 0


def test_a_damaged_store_is_a_miss(board, remote):
    def compiled():
        session = Session.open(remote)
        executable = Executable(session, plan_of("y[i] = x[i] + 3;"))
        session.upload(executable.buffers["x"], X)
        executable.run_within(10)
        executable.save_binaries()
        np.testing.assert_array_equal(session.download(executable.buffers["y"], "float32", X.shape), X + 3)
        return session.compiled

    assert [compiled(), compiled()] == [1, 0]
    for file in board.home.glob("agent/store/*"):
        file.write_bytes(file.read_bytes()[::-1])
    assert compiled() == 1
    other = (X + 1).view("u1")
    (board.home / f"agent/store/tensor-{digest_of(X.view('u1')).hex()}").write_bytes(other.tobytes() + digest_of(other))
    assert compiled() == 0


def test_a_failure_reaches_every_thread_whose_commands_it_stopped(remote):
    session = Session.open(remote)
    with pytest.raises(BuildError, match=r'no kernel named "kk" \(did you mean "k"'):
        Executable(session, plan_of("", entry="kk"))
    buffer = session.allocate(16)
    session.fill(buffer, 7, 0, 16)
    with ThreadPoolExecutor() as other, pytest.raises(RuntimeError, match="READ failed"):
        other.submit(session.download, buffer, "int32", (5,)).result()
    with pytest.raises(RuntimeError, match="READ failed"):
        session.finish()
    assert session.download(buffer, "int32", (4,)).tolist() == [7] * 4


@pytest.fixture(scope="module")
def sanitised(tmp_path_factory):
    program = tmp_path_factory.mktemp("sanitised") / "agent"
    strict = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-Wno-format-truncation"]
    checks = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    subprocess.run(
        ["cc", *strict, *checks, "-xc", "-", "-o", program, "-ldl"], input=install.source().encode(), check=True
    )
    return program


def said(program, frames, **settings):
    environment = os.environ | {"ASAN_OPTIONS": "allocator_may_return_null=1:detect_leaks=0"} | settings
    done = subprocess.run([program, program.parent / "store"], input=frames, capture_output=True, env=environment)
    assert b"ERROR: AddressSanitizer" not in done.stdout and b"runtime error" not in done.stdout
    return done


@pytest.mark.parametrize(
    ("frames", "cause"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", "not of this version"),
        (encode("SYNC")[:7], "cut short"),
        (encode("LIMIT", 1, data=b"abc")[:-1], "cut short"),
        (encode("LIMIT"), "wrong count"),
        (struct.pack("<HHIQ", CONSTANTS["PROTOCOL_VERSION"], len(COMMANDS), 0, 0), "no such command"),
        (struct.pack("<HHIQ", CONSTANTS["PROTOCOL_VERSION"], 0, 0, 2**64 - 1), "no memory"),
        (encode("FINISH"), "no device is open"),
    ],
)
def test_a_bad_frame_ends_the_agent_with_a_message(sanitised, frames, cause):
    done = said(sanitised, frames)
    assert done.returncode == CONSTANTS["BAD_FRAME_STATUS"] and cause.encode() in done.stdout


def test_random_bytes_end_the_agent_cleanly(sanitised):
    rng = random.Random(0)
    for _ in range(20):
        frames = bytearray(encode("LIMIT", 0, data=b"some data") + encode("SYNC"))
        frames[rng.randrange(len(frames))] = rng.randrange(256)
        assert said(sanitised, bytes(frames)).returncode in (0, CONSTANTS["BAD_FRAME_STATUS"])


def test_every_command_under_the_sanitiser(sanitised, remote, fast_runtime, monkeypatch):
    settings = [f"{name}={value}" for name, value in fast_runtime.items()]
    command = ["env", *settings, "ASAN_OPTIONS=detect_leaks=0", sanitised, sanitised.parent / "store"]
    monkeypatch.setattr("kreg.runtime.remote.session.connect", lambda address: link.Link(command, str(address)))
    session = Session.open(remote)
    guards, image = Guards.of(session), Buffer("z", "input", "uint8", 4 * 33 * 9, (33, 9))
    plan = plan_of("y[i] = -x[i];")
    buffers = guards.surround(replace(plan, buffers=(*plan.buffers, image, Buffer("odd", "input", "uint8", 129))))
    contents = {"x": X, "y": None, "z": X.view("u1")[: image.size], "odd": X.view("u1")[:129]}
    for name, content in contents.items():
        buffers[name].load(0x7FC0, content)
    executable = Executable(session, plan, {name: buffer.inner for name, buffer in buffers.items()})
    executable.run_within(30)
    executable.save_binaries()
    for name, content in (contents | {"y": -X}).items():
        buffers[name].fetch()
        assert buffers[name].holds(content) and not buffers[name].stray_writes().size
    assert session.stopwatch(executable.enqueue).sample() > 0
    session.copy(spare := session.allocate(600), buffers["x"].inner, 600)
    for size in (0, 1, 127, 128, 129, 256, 600):
        assert session.link.ask("FETCH", spare.number, 0, 0, 0, size)[:16] == digest_of(X.view("u1")[:size])
    with pytest.raises(link.LinkLost, match="bad frame: a timed command is cut short"):
        session.link.ask("TIME", 1, 0, data=struct.pack("<Q", 1) + encode("FLUSH")[:-1])


# As a Pixel's library, which hands out its functions once it is switched on. It allows any kernel 32 work-items.
PIXEL = """
#include <dlfcn.h>
#include <string.h>
static void *real;
void enableOpenCL(void) { real = dlopen("libOpenCL.so.1", RTLD_NOW); }
static int limited(void *kernel, void *device, unsigned what, size_t size, size_t *value, size_t *written) {
    return *value = what == 0x11B0 ? 32 : 0, 0;
}
void *loadOpenCLPointer(const char *name) {
    return strcmp(name, "clGetKernelWorkGroupInfo") ? dlsym(real, name) : (void *)limited;
}
"""


def test_a_pixel_s_library_and_its_limit_for_a_kernel(remote, tmp_path, monkeypatch):
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "pixel.so"], input=PIXEL.encode(), check=True
    )
    monkeypatch.setenv("KREG_OPENCL", str(tmp_path / "pixel.so"))
    with pytest.raises(DoesNotFit) as raised:
        Executable(Session.open(remote), plan_of("y[i] = -x[i];"))
    assert raised.value.work_group_limit == 32


def test_a_launch_that_the_driver_refuses_has_a_type(remote):
    [program] = (plan := plan_of("y[i] = 0;")).programs
    fixed = Program("__attribute__((reqd_work_group_size(8, 1, 1))) " + program.source)
    with pytest.raises(DoesNotFit, match="refuses to launch k in groups of"):
        Executable(Session.open(remote), replace(plan, programs=(fixed,))).run_within(10)


@pytest.mark.devices
def test_a_gpu_s_watchdog_is_named_after_a_long_launch(remote, monkeypatch):
    with contextlib.closing(LocalRunner(replace(remote, kind="gpu"), slots=1)) as runner:
        monkeypatch.setattr("kreg.check.runner._WATCHDOG_SECONDS", 5)
        assert "watchdog" not in runner.check(job_of("y[i] = 0;")).message
        monkeypatch.setattr("kreg.check.runner._WATCHDOG_SECONDS", 0)
        assert "500 ms" in runner.check(job_of("y[i] = 0;")).message


@pytest.mark.devices
def test_a_target_that_stays_away_stops_the_run(board, remote, script, tmp_path, monkeypatch):
    monkeypatch.setenv("KREG_SSH", str(script(tmp_path / "ssh", "#!/bin/sh\necho No route >&2; exit 255")))
    monkeypatch.setattr("kreg.check.runner._RECONNECT_SECONDS", 0.1)
    with contextlib.closing(LocalRunner(remote)) as runner, pytest.raises(link.LinkLost, match=r"No route.*--resume"):
        runner.check(job_of(""))


@pytest.mark.devices
def test_a_cluster_s_worker_offers_a_remote_device_and_its_run_replays(board, kreg_cli, home):
    request = ("Relu", "--kernel", "plain", "-k", "captured", "--no-fuse", "--device", "ssh://board")
    assert {row["status"] for row in kreg_cli("test", *request, "--cluster", "local", "--json").json["results"]} == {
        "pass"
    }
    board.ssh.with_suffix(".arguments").unlink()
    kreg_cli("replay", "1")
    assert board.ssh.with_suffix(".arguments").read_text().startswith("-T\n--\nboard\n")


# As adb's manual has it. Its phone has no compiler, and its /data/local/tmp is a folder beside this script.
ADB = """#!/bin/sh
here=$(dirname "$0")
[ "$1" = devices ] && { printf 'List of devices attached\\nPHONE1\\tdevice\\nPHONE2\\tunauthorized\\n\\n'; exit; }
[ "$1" = -s ] && { [ "$2" = PHONE1 ] || { echo "adb: device '$2' not found" >&2; exit 1; }; shift 2; }
[ "$1 $2" = "shell -T" ] || exit 1
line=$(printf %s "$3" | sed "s|/data/local/tmp|$here/tmp|")
unset KREG_HOME
PATH=$here/bin exec sh -c "$line"
"""


@pytest.mark.devices
def test_a_phone_gets_an_agent_from_the_ndk(kreg_cli, script, fast_runtime, tmp_path):
    script(tmp_path / "bin/getprop", "#!/bin/sh\necho arm64-v8a")
    for tool in ("sh", "mkdir", "chmod", "uname", "cat", "wc", "mv", "rm"):
        (tmp_path / "bin" / tool).symlink_to(f"/bin/{tool}")
    clang = '#!/bin/sh\necho "$1" > "$0.target"; shift; exec cc "$@" -O0'
    clang = script(tmp_path / "ndk/toolchains/llvm/prebuilt/linux-x86_64/bin/clang", clang)
    no_ndk = {name: "" for name in os.environ if name.startswith("ANDROID")}
    env = {"KREG_ADB": str(script(tmp_path / "adb", ADB)), **fast_runtime, **no_ndk}
    assert "set ANDROID_NDK_HOME" in kreg_cli("devices", "--device", "adb://", env=env, status=2).err
    assert "'ABSENT' not found" in kreg_cli("devices", "--device", "adb://ABSENT", env=env, status=2).err
    listed = kreg_cli("devices", "--adb", "--json", env=env | {"ANDROID_NDK_HOME": str(tmp_path / "ndk")})
    assert [row["works"] for row in json.loads(listed.out)["devices"] if row["address"] == "adb://PHONE1"] == [True]
    assert "adb://PHONE2 is unauthorized" in listed.err and list(tmp_path.glob("tmp/kreg/agent/agent-*"))
    assert clang.with_suffix(".target").read_text() == "--target=aarch64-linux-android24\n"
