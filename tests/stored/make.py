"""Writes a stored workspace of today's format. Run it once when the format changes: python -m tests.stored.make"""

import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from drol.io.codec import FORMAT
from tests import samples
from tests.harness import Project, shell

DAILY = {"step": "D", "rows": 275}  # spring to autumn 2015


def main():
    with tempfile.TemporaryDirectory() as folder:
        rows, project = samples.network(**DAILY), Project(folder, targets=["s", "t"])
        corrected = rows.assign(y=rows.y.mask((rows.site == "b") & (rows.time.dt.month == 7), rows.y + 0.1))
        for delivered in (rows[rows.time < "2015-09-01"], corrected[corrected.time < "2015-09-01"], corrected):
            project.write(delivered)
            shell("drol", "backfill", cwd=folder)
        far = samples.target("far", **DAILY).assign(v=lambda own: own.v + 5)
        project.write(pd.concat([far, samples.target("old", **DAILY)]), "new.csv")
        project.write(pd.concat(samples.target(site, step="20D", rows=17) for site in ("far", "s", "t")), "at.csv")
        project.write(samples.target(start="2015-12-01", step="D", rows=60).assign(w=np.nan), "gaps.csv")
        shell("drol", "monitor", "gaps.csv", "--notify", cwd=folder, code=3)
        for command in ("onboard new.csv", "evaluate", "retire old", "rollback s", "predict at.csv -o expected.csv"):
            shell("drol", *command.split(), cwd=folder)
        with tarfile.open(Path(__file__).with_name(f"format-{FORMAT}.tar.xz"), "w:xz") as archive:
            for name in ("drol.yaml", "data", "expected.csv", ".drol/store", ".drol/mlflow.db", ".drol/artifacts"):
                archive.add(Path(folder) / name, name)


if __name__ == "__main__":
    main()
