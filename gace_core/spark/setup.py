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
DEFAULTS = {
    "spark.driver.memory": "3g",
    # Every sort and every broadcast takes a whole page, and Spark's own have 64 MB.
    "spark.buffer.pageSize": "4m",
    # A finished query's shuffle files stay on the disk until Java next collects all its garbage.
    "spark.cleaner.periodicGC.interval": "5min",
    "spark.ui.showConsoleProgress": "false",
    # A job repeats a few hundred small queries. These keep Spark from compiling each anew.
    "spark.sql.codegen.cache.maxEntries": "2000",
    "spark.sql.artifact.isolation.enabled": "false",
    # These two describe every column and plan at length, for a reader that is seldom there.
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    "spark.sql.ui.explainMode": "simple",
}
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


def s3_package() -> str:
    hadoop = next((OWN_SPARK / "jars").glob("hadoop-client-api-*.jar")).stem.rpartition("-")[2]
    return f"org.apache.hadoop:hadoop-aws:{hadoop}"


def uses_own_spark() -> bool:
    """A Spark outside this Python environment belongs to someone else, and is never edited."""
    home = Path(os.environ.get("SPARK_HOME", OWN_SPARK)).resolve()
    return home == OWN_SPARK.resolve() and OWN_SPARK.is_relative_to(sys.prefix)


def configure_own_spark(s3: bool = False) -> None:
    if s3 and not any((OWN_SPARK / "jars").glob("*hadoop-aws*.jar")):
        print("Fetching S3 support for Spark, once (550 MB)", file=sys.stderr, flush=True)
        # Among Spark's own JARs: it is too large to send to executors with every job.
        _fetch(
            s3_package(), ("software.amazon", "org.apache.hadoop_hadoop-aws"), OWN_SPARK / "jars"
        )
    conf = OWN_SPARK / "conf"
    jars = conf / delta_package().replace(":", "_")
    defaults = conf / "spark-defaults.conf"
    existing = defaults.read_text() if defaults.exists() else ""
    if jars.is_dir() and all(wanted in existing for wanted in (str(jars), *DEFAULTS)):
        return
    if not (jars.is_dir() and str(jars) in existing):
        print("Fetching Delta Lake for Spark, once", file=sys.stderr, flush=True)
        _fetch(delta_package(), ("io.delta", "io.unitycatalog"), jars)
    settings = {
        **DEFAULTS,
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


def _fetch(package: str, kept: tuple[str, ...], destination: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        nothing = Path(scratch, "nothing.py")
        nothing.touch()
        command = [
            *(OWN_SPARK / "bin" / "spark-submit", "--packages", package),
            *("--conf", f"spark.jars.ivy={scratch}", "--properties-file", nothing, nothing),
        ]
        variables = {"SPARK_HOME": str(OWN_SPARK), "PYSPARK_PYTHON": sys.executable}
        result = subprocess.run(
            list(map(str, command)), env=os.environ | variables, capture_output=True, text=True
        )
        if result.returncode:
            raise InputError(f"could not fetch {package}:\n{result.stderr[-1500:]}")
        destination.mkdir(parents=True, exist_ok=True)
        # The other dependencies are in Spark already, in the versions it needs.
        for jar in (jar for start in kept for jar in Path(scratch, "jars").glob(f"{start}*.jar")):
            shutil.move(jar, destination / jar.name)


if __name__ == "__main__":
    try:
        configure_own_spark(s3="--s3" in sys.argv)
    except InputError as error:
        sys.exit(f"gace: {error}")
