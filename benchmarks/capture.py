"""Times `kreg capture` and measures its peak memory: python benchmarks/capture.py MODEL [kreg capture's options]

`python tests/capture/zoo.py FOLDER resnet50` writes the pretrained ResNet-50, and a photograph to feed it.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def main(arguments):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "kreg", "capture", *arguments, "-o", Path(folder) / "model.pack", "--json"]
        started = time.perf_counter()
        done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
        seconds = time.perf_counter() - started
    if done.returncode:
        return done.returncode
    pack = json.loads(done.stdout)
    # The peak of the largest process, which is TensorFlow's; macOS counts in bytes and Linux in kilobytes.
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    figures = {"seconds": round(seconds, 1), "peak_gb": round(peak / 1e9, 2), "pack_mb": round(pack["bytes"] / 1e6)}
    print(json.dumps(figures | {"nodes": pack["nodes"]}))
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
