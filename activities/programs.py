"""The outside programs that replan needs. Each is fetched from conda-forge the first time."""

import asyncio
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from replan.activities.home import lock
from replan.planner.errors import BadInput, EngineError


@dataclass(frozen=True)
class Program:
    name: str
    package: str
    version: str
    setting: str
    """The environment variable that names a copy to use instead."""

    @property
    def _prefix(self) -> Path:
        return user_cache_path("replan") / f"{self.package}-{self.version}"

    def at_hand(self) -> Path | None:
        """None if it has to be fetched."""
        if named := os.environ.get(self.setting):
            if found := shutil.which(os.path.expanduser(named)):
                return Path(found).absolute()
            raise BadInput(f"{self.setting} names {named}, which is not a program")
        return self._prefix / "bin" / self.name if self._prefix.exists() else None

    async def path(self) -> Path:
        prefix = self._prefix
        if not (found := self.at_hand()):
            try:
                prefix.parent.mkdir(parents=True, exist_ok=True)
                with await asyncio.to_thread(lock, prefix.parent / "fetch.lock"):
                    if not prefix.exists():
                        await self._fetch(prefix)
            except Exception as error:
                hint = f"on a machine with no network, set {self.setting} to the `{self.name}` program"
                raise EngineError(f"cannot fetch {self.package} {self.version}: {error}; {hint}") from None
        return found or prefix / "bin" / self.name

    async def _fetch(self, prefix: Path) -> None:
        """rattler checks each package against the channel's SHA-256."""
        import rattler

        print(f"Fetching {self.package} {self.version} from conda-forge, once.", file=sys.stderr)
        work = prefix.parent / "fetching"
        shutil.rmtree(work, ignore_errors=True)
        try:
            records = await rattler.solve(
                ["conda-forge"],
                [f"{self.package} ={self.version}"],
                gateway=rattler.Gateway(cache_dir=work / "index"),
                virtual_packages=rattler.VirtualPackage.detect(),
            )
            await rattler.install(records, work / "prefix", work / "packages", show_progress=sys.stderr.isatty())
            (work / "prefix").rename(prefix)
        finally:
            shutil.rmtree(work, ignore_errors=True)


TEMPORAL = Program("temporal", "temporalio-cli", "1.7.0", "REPLAN_TEMPORAL_BIN")
