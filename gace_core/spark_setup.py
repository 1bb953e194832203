"""Gives this environment's own pyspark Delta's JARs and quiet defaults, once.

`spark-submit` starts its JVM before any Python runs, so these must be in Spark's conf folder.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import pyspark

from gace_core.errors import InputError

OWN_SPARK = Path(pyspark.__file__).parent
LOGGING = """\
rootLogger.level = error
rootLogger.appenderRef.console.ref = console
appender.console.type = Console
appender.console.name = console
appender.console.target = SYSTEM_ERR
appender.console.layout.type = PatternLayout
appender.console.layout.pattern = %d{HH:mm:ss} %p %c{1}: %m%n%ex
"""


def delta_package() -> str:
    spark_series = ".".join(pyspark.__version__.split(".")[:2])
    delta = metadata.version("delta-spark")
    artifact = "delta-spark" if delta.startswith("4.0.") else f"delta-spark_{spark_series}"
    return f"io.delta:{artifact}_2.13:{delta}"


def uses_own_spark() -> bool:
    """A Spark outside this Python environment belongs to someone else, and is never edited."""
    home = Path(os.environ.get("SPARK_HOME", OWN_SPARK)).resolve()
    return home == OWN_SPARK.resolve() and OWN_SPARK.is_relative_to(sys.prefix)


def configure_own_spark() -> None:
    conf = OWN_SPARK / "conf"
    jars = conf / delta_package().replace(":", "_")
    defaults = conf / "spark-defaults.conf"
    existing = defaults.read_text() if defaults.exists() else ""
    if jars.is_dir() and str(jars) in existing:
        return
    print("Fetching Delta Lake for Spark, once", file=sys.stderr, flush=True)
    _fetch_delta(jars)
    settings = {
        "spark.driver.memory": "3g",
        "spark.ui.showConsoleProgress": "false",
        **dict(_settings_in(existing)),
        "spark.jars": ",".join(map(str, sorted(jars.glob("*.jar")))),
        "spark.pyspark.python": sys.executable,
    }
    if not (conf / "log4j2.properties").exists():
        (conf / "log4j2.properties").write_text(LOGGING)
    _pin_spark_home()
    defaults.write_text("".join(f"{key} {value}\n" for key, value in settings.items()))


def _pin_spark_home() -> None:
    """Lets a scheduler call this environment's spark-submit without activating it."""
    finder = Path(sys.prefix, "bin", "find-spark-home")
    # Unlinked first: installers share this file with their cache by a hard link.
    finder.unlink(missing_ok=True)
    finder.write_text(f'[ -n "$SPARK_HOME" ] || export SPARK_HOME={shlex.quote(str(OWN_SPARK))}\n')


def _settings_in(text: str) -> list[tuple[str, str]]:
    lines = [line.partition(" ") for line in text.splitlines() if line.strip()]
    return [(key, value) for key, _, value in lines if key != "#"]


def _fetch_delta(destination: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        nothing = Path(scratch, "nothing.py")
        nothing.touch()
        command = [
            *(OWN_SPARK / "bin" / "spark-submit", "--packages", delta_package()),
            *("--conf", f"spark.jars.ivy={scratch}", "--properties-file", nothing, nothing),
        ]
        variables = {"SPARK_HOME": str(OWN_SPARK), "PYSPARK_PYTHON": sys.executable}
        result = subprocess.run(
            list(map(str, command)), env=os.environ | variables, capture_output=True, text=True
        )
        if result.returncode:
            raise InputError(f"could not fetch {delta_package()}:\n{result.stderr[-1500:]}")
        destination.mkdir(parents=True, exist_ok=True)
        # The other dependencies are in Spark already, in the versions it needs.
        for jar in Path(scratch, "jars").glob("*.jar"):
            if jar.name.startswith(("io.delta", "io.unitycatalog")):
                shutil.copy(jar, destination)


if __name__ == "__main__":
    try:
        configure_own_spark()
    except InputError as error:
        sys.exit(f"gace: {error}")
