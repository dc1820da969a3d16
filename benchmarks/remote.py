"""Tuning trials a second through the agent on a slow link, beside the same search in this process's own workers.

    python benchmarks/remote.py [--seconds 30] [--device TEXT]

The agent runs on this machine. All of its connections share one pipe, held to 20 MB/s and 5 ms in each direction.
"""

import argparse
import contextlib
import fcntl
import os
import queue
import shlex
import sqlite3
import struct
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

BYTES_A_SECOND, DELAY_SECONDS = 20e6, 0.005
LEDGER = struct.Struct("dqq")  # for one direction: when the pipe is next free, its bytes so far, and its turns to speak


def arrival(ledger: int, nbytes: int, begins_turn: bool) -> float:
    """Books the pipe."""
    fcntl.flock(ledger, fcntl.LOCK_EX)
    free, carried, turns = LEDGER.unpack(os.pread(ledger, LEDGER.size, 0) or bytes(LEDGER.size))
    sent = max(free, time.monotonic()) + nbytes / BYTES_A_SECOND
    os.pwrite(ledger, LEDGER.pack(sent, carried + nbytes, turns + begins_turn), 0)
    fcntl.flock(ledger, fcntl.LOCK_UN)
    return sent + DELAY_SECONDS


def carry(source: int, target: int, ledger_file: Path, last_to_speak: list[int]) -> None:
    ledger = os.open(ledger_file, os.O_RDWR | os.O_CREAT)
    in_flight: queue.Queue[tuple[float, bytes]] = queue.Queue()

    def take_in() -> None:
        while data := os.read(source, 1 << 16):
            in_flight.put((arrival(ledger, len(data), last_to_speak != [source]), data))
            last_to_speak[:] = [source]
        in_flight.put((0.0, b""))

    threading.Thread(target=take_in, daemon=True).start()
    with contextlib.suppress(BrokenPipeError), os.fdopen(target, "wb") as output:
        while (item := in_flight.get())[1]:
            time.sleep(max(item[0] - time.monotonic(), 0))
            output.write(item[1])
            output.flush()


def act_as_ssh(folder: Path, command: str) -> int:
    (their_input, inward), (outward, their_output) = os.pipe(), os.pipe()
    shell = subprocess.Popen(["sh", "-c", command], stdin=their_input, stdout=their_output)
    os.close(their_input)
    os.close(their_output)
    last_to_speak: list[int] = []
    threading.Thread(target=carry, args=(0, inward, folder / "inward", last_to_speak), daemon=True).start()
    carry(outward, 1, folder / "outward", last_to_speak)
    return shell.wait()


def trials_a_second(device: str, seconds: float, settings: dict[str, str]) -> float:
    """With an empty cache, from the first trial's end to the last one's."""
    with tempfile.TemporaryDirectory() as home:
        ssh = shlex.join([sys.executable, "-S", __file__, "--as-ssh", home])
        environment = os.environ | settings | {"KREG_HOME": home, "KREG_SSH": ssh, "CUDA_CACHE_DISABLE": "1"}
        kreg = [sys.executable, "-m", "kreg"]
        for command in (["devices"], ["tune", "conv2d", "--budget", str(seconds)]):
            subprocess.run([*kreg, *command, "--device", device], env=environment, check=True, stdout=subprocess.PIPE)
        with contextlib.closing(sqlite3.connect(next(Path(home).glob("*.sqlite")))) as results:
            count, span = results.execute("SELECT count(*), max(time) - min(time) FROM trials").fetchone()
        for file in Path(home).glob("*ward"):
            _, carried, turns = LEDGER.unpack(file.read_bytes())
            print(
                f"{file.name}, for each of {count} trials: {carried / count / 1e3:.0f} KB in {turns / count:.1f} turns"
            )
    return (count - 1) / span


def main() -> None:
    from kreg.runtime.devices import pick_device

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--device")
    args = parser.parse_args()
    device = pick_device(args.device)
    # The system's loader, which the agent uses, does not see the runtime of kreg's cpu extra by itself.
    extra = Path(sys.prefix, "lib/libintelocl.so")
    is_extra = device.kind == "cpu" and "Intel" in device.platform and extra.exists()
    settings = {"OCL_ICD_VENDORS": str(extra)} if is_extra else {}
    local = trials_a_second(device.platform, args.seconds, settings)
    remote = trials_a_second(f"ssh://pipe/{device.platform}", args.seconds, settings)
    print(f"{device}: {local:.2f} trials a second locally, {remote:.2f} through the pipe: {remote / local:.0%}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--as-ssh"]:
        sys.exit(act_as_ssh(Path(sys.argv[2]), sys.argv[-1]))
    main()
