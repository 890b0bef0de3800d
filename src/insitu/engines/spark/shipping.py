"""Making sure, once a session, that the executors can run the kernels."""

import atexit
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any
from weakref import WeakSet

from insitu.engines.spark.session import Session, map_in_arrow
from insitu.errors import EngineError
from insitu.version import __version__

# What the kernels import. They are compiled, or tied to what is, so they cannot be shipped as source.
NEEDED = ("msgspec", "numba", "numpy", "sqlglot")

_ready: WeakSet[Any] = WeakSet()


def prepare_executors(session: Session) -> None:
    """Send insitu to executors that lack this version of it; and say what else they lack."""
    if session.spark in _ready:
        return
    with session.running():
        survey = map_in_arrow(
            session.spark.range(0, 1, 1, 1), _surveyor(), "python string, lacks array<string>"
        )
        ((python, lacks),) = survey.collect()
        if libraries := [name for name in lacks if name != "insitu"]:
            raise EngineError(
                f"Spark's executors lack {', '.join(libraries)}. On each of them, run: "
                f"{python} -m pip install {' '.join(libraries)}"
            )
        if lacks:
            session.ship(str(_archive()))
    _ready.add(session.spark)


def _surveyor() -> Callable[[Iterator[Any]], Iterator[Any]]:
    """A closure travels whole, so it runs where insitu is absent. It imports nothing that it looks for."""
    needed, version = NEEDED, f'"{__version__}"'

    def survey(batches: Iterator[Any]) -> Iterator[Any]:
        import sys
        from importlib.util import find_spec
        from pathlib import Path

        import pyarrow as pa

        for _ in batches:
            pass
        lacks, found = [name for name in needed if not find_spec(name)], find_spec("insitu")
        stated = Path(found.origin).with_name("version.py") if found and found.origin else None
        if not (stated and stated.is_file() and version in stated.read_text()):
            lacks.append("insitu")
        yield pa.record_batch({"python": [sys.executable], "lacks": pa.array([lacks], pa.list_(pa.string()))})

    return survey


@cache
def _archive() -> Path:
    """Executors that join later fetch it too, so it stays until this process ends."""
    package, folder = Path(__file__).parents[2], Path(tempfile.mkdtemp(prefix="insitu-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with zipfile.ZipFile(path := folder / f"insitu-{__version__}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for source in sorted(package.rglob("*.py")):
            archive.write(source, source.relative_to(package.parent))
    return path
