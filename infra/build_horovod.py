"""Build Horovod for this environment's torch, or reuse the cached wheel, and install it.

Horovod publishes no wheel, and its last release asks for a C++ standard that torch has left behind.
"""

import os
import platform
import subprocess
import sys
import tarfile
import tempfile
from importlib import metadata
from pathlib import Path

VERSION = "0.28.1"
SOURCE_SHA256 = "92a43f5a94c43907a56805bad15f19700c62ffc83b7ca483f9e104e229f67ef0"
SOURCE_EDITS = [
    ("CMakeLists.txt", "CMAKE_CXX_STANDARD 14", "CMAKE_CXX_STANDARD 17"),
    ("horovod/torch/CMakeLists.txt", "CMAKE_CXX_STANDARD 14", "CMAKE_CXX_STANDARD 20"),
    ("setup.py", "RelWithDebInfo", "Release"),
]
BUILD_VARIABLES = {
    "HOROVOD_WITH_PYTORCH": "1",
    "HOROVOD_WITH_GLOO": "1",
    "HOROVOD_WITHOUT_MPI": "1",
    "HOROVOD_WITHOUT_TENSORFLOW": "1",
    "HOROVOD_WITHOUT_MXNET": "1",
    # The default of eight compiler jobs can exhaust a small machine.
    "MAKEFLAGS": "-j1",
    # gcc 13 no longer includes these through other headers.
    "CXXFLAGS": "-include stdexcept -include string",
    # Lets cmake 4 accept the minimum versions that the bundled libraries declare.
    "CMAKE_POLICY_VERSION_MINIMUM": "3.5",
}


def wheel_folder() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    parts = [VERSION, "torch", metadata.version("torch"), sys.implementation.cache_tag]
    # conda-forge's torch has the same version, and other libraries.
    parts += ["conda"] * Path(sys.prefix, "conda-meta").is_dir()
    return cache / "gace" / "horovod" / "-".join([*parts, platform.machine()])


def pip(*arguments: str | Path) -> None:
    command = [sys.executable, "-m", "pip", "--quiet", *map(str, arguments)]
    subprocess.run(command, check=True, env=os.environ | BUILD_VARIABLES)


def build_wheel(destination: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        pinned = Path(scratch, "horovod.txt")
        pinned.write_text(f"horovod=={VERSION} --hash=sha256:{SOURCE_SHA256}\n")
        pip("download", "--no-deps", "--no-build-isolation", "-r", pinned, "-d", scratch)
        with tarfile.open(Path(scratch, f"horovod-{VERSION}.tar.gz")) as archive:
            archive.extractall(scratch, filter="data")
        source = Path(scratch, f"horovod-{VERSION}")
        for name, old, new in SOURCE_EDITS:
            (source / name).write_text((source / name).read_text().replace(old, new))
        pip("wheel", "--no-deps", "--no-build-isolation", "-w", destination, source)


def main() -> None:
    folder = wheel_folder()
    installed = Path(sys.prefix, "horovod-build.txt")
    if installed.exists() and installed.read_text() == folder.name:
        return
    if not any(folder.glob("*.whl")):
        print("Building Horovod. This takes about 6 minutes, once.", flush=True)
        build_wheel(folder)
    pip("install", "--no-deps", "--force-reinstall", *folder.glob("*.whl"))
    installed.write_text(folder.name)


if __name__ == "__main__":
    main()
