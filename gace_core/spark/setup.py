"""Gives this environment's own pyspark Delta's JARs and quiet defaults, once.

`spark-submit` starts its JVM before any Python runs, so these must be in Spark's conf folder.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Collection
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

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


class Connector(NamedTuple):
    """The JARs by which Spark reaches one kind of object store."""

    package: str
    """In Maven, where `{hadoop}` stands for the version of Spark's Hadoop."""
    jars: tuple[str, ...]
    """The beginnings of the names of the JARs that Spark lacks, with the package's own first."""
    is_shaded: bool = False
    """It works beside Spark's libraries only as the one JAR that hides its own."""


# The keys are the stores' extras.
CONNECTORS = {
    "s3": Connector(
        "org.apache.hadoop:hadoop-aws:{hadoop}", ("org.apache.hadoop_hadoop-aws", "software.amazon")
    ),
    "azure": Connector(
        "org.apache.hadoop:hadoop-azure:{hadoop}",
        ("org.apache.hadoop_hadoop-azure", "org.wildfly.openssl"),
    ),
    "gcs": Connector(
        "com.google.cloud.bigdataoss:gcs-connector:4.0.4",
        ("com.google.cloud.bigdataoss_gcs-connector",),
        is_shaded=True,
    ),
}
# `--packages` cannot ask for a shaded JAR, but Ivy, which it runs, can.
SHADED_JAR = """\
<ivy-module version="2.0" xmlns:m="m">
  <info organisation="gace" module="connector"/>
  <dependencies>
    <dependency org="{0}" name="{1}" rev="{2}" transitive="false" conf="default">
      <artifact name="{1}" type="jar" m:classifier="shaded"/>
    </dependency>
  </dependencies>
</ivy-module>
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


def configure_own_spark(stores: Collection[str] = ()) -> None:
    for store in stores:
        _add_connector(store)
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


def _add_connector(store: str) -> None:
    """Put it among Spark's own JARs: it is too large to send to executors with every job."""
    connector = CONNECTORS[store]
    jars = OWN_SPARK / "jars"
    if not any(jars.glob(f"{connector.jars[0]}*.jar")):
        print(f"Fetching Spark's connector for {store}, once", file=sys.stderr, flush=True)
        hadoop = next(jars.glob("hadoop-client-api-*.jar")).stem.rpartition("-")[2]
        _fetch(connector.package.format(hadoop=hadoop), connector.jars, jars, connector.is_shaded)


def _pin_spark_home() -> None:
    """Lets a scheduler call this environment's spark-submit without activating it."""
    finder = Path(sys.prefix, "bin", "find-spark-home")
    # Unlinked first: installers share this file with their cache by a hard link.
    finder.unlink(missing_ok=True)
    finder.write_text(f'[ -n "$SPARK_HOME" ] || export SPARK_HOME={shlex.quote(str(OWN_SPARK))}\n')


def _settings_in(text: str) -> list[tuple[str, str]]:
    lines = [line.partition(" ") for line in text.splitlines() if line.strip()]
    return [(key, value) for key, _, value in lines if key != "#"]


def _fetching_command(package: str, scratch: Path, is_shaded: bool) -> list[str | Path]:
    """Return the command that puts the package's JARs into the folder `jars` of `scratch`."""
    if is_shaded:
        module = scratch / "ivy.xml"
        module.write_text(SHADED_JAR.format(*package.split(":")))
        ivy: list[str | Path] = [OWN_SPARK / "bin" / "spark-class", "org.apache.ivy.Main"]
        names = scratch / "jars" / "[organisation]_[artifact]-[revision].[ext]"
        return [*ivy, "-ivy", module, "-cache", scratch / "cache", "-retrieve", names]
    nothing = scratch / "nothing.py"
    nothing.touch()
    options = ["--packages", package, "--conf", f"spark.jars.ivy={scratch}"]
    return [OWN_SPARK / "bin" / "spark-submit", *options, "--properties-file", nothing, nothing]


def _fetch(package: str, kept: tuple[str, ...], destination: Path, is_shaded: bool = False) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        command = _fetching_command(package, Path(scratch), is_shaded)
        variables = {"SPARK_HOME": str(OWN_SPARK), "PYSPARK_PYTHON": sys.executable}
        result = subprocess.run(
            list(map(str, command)), env=os.environ | variables, capture_output=True, text=True
        )
        if result.returncode:
            messages = result.stdout + result.stderr
            raise InputError(f"could not fetch {package}:\n{messages[-1500:]}")
        destination.mkdir(parents=True, exist_ok=True)
        # The other dependencies are in Spark already, in the versions it needs.
        # The first comes last, since it is the sign that all are there.
        for start in reversed(kept):
            for jar in Path(scratch, "jars").glob(f"{start}*.jar"):
                shutil.move(jar, destination / jar.name)


if __name__ == "__main__":
    try:
        configure_own_spark([store for store in CONNECTORS if f"--{store}" in sys.argv])
    except InputError as error:
        sys.exit(f"gace: {error}")
