"""False alerts and caught faults, on public data replayed through the product one period at a time."""

import re

import numpy as np
import pandas as pd

from benchmarks.drift_cases import FAULTS
from benchmarks.replay import arrivals
from benchmarks.results import main
from drol.io.tables.dataset import Dataset
from drol.io.workspace import Workspace
from drol.operations.monitoring import Monitor

WIDER = "3 SD of all the site's data"  # the other shift is in those of the one period
SEED = 200  # of the sites and years drawn; the checks were designed on draws 0, 1 and 100


def beijing():
    """Hourly: the example's 12 stations and 16 seasons."""
    return _replayed("beijing")


def rivers():
    """Daily: 12 rivers and 16 seasons. Seven of the eleven features are running means."""
    return _replayed("rivers")


def warming():
    """Daily: 12 weather stations and 16 seasons."""
    return _replayed("warming")


def flux_towers():
    """Monthly: 12 towers, year by year."""
    return _replayed("flux_towers")


def _replayed(name):
    rng, rows = np.random.default_rng(SEED), []
    for config, file in arrivals(name, SEED):
        for way, found in _monitored(config, file):
            alerted = {finding.site for finding in found if finding.status == "alert"}
            # An alert on the whole network counts against every site.
            rows += [("false alerts", way, site in alerted or "" in alerted) for site in _checked(found)]
        site, files = config.columns.site_columns[0], [*(config.path.parent / "data").iterdir(), file]
        deviations = pd.concat(map(pd.read_parquet, files)).groupby(site).std(numeric_only=True)
        faults = {name: lambda values, _, fault=fault: fault(values) for name, fault in FAULTS.items()}
        faults[WIDER] = lambda values, at, deviations=deviations: values + 3 * deviations.loc[at, values.name]
        for label, fault in faults.items():
            broken = _break_targets(config, file, fault, faulty := file.with_name(f"{label}-{file.name}"), rng)
            for way, found in _monitored(config, faulty):
                named = {(finding.site, finding.subject) for finding in found if finding.status == "alert"}
                for pair in (pair for pair in broken.items() if pair[0] in _checked(found)):
                    kind = "running means" if re.search(r"_\d+[dm]$", pair[1]) else "measured features"
                    totals = ["the first four", f"the first four, in {kind}"] if label in FAULTS else []
                    rows += [(f"caught: {row}", way, pair in named) for row in (label, *totals)]
    table = pd.DataFrame(rows, columns=["row", "way", "alert"]).groupby(["row", "way"]).alert
    return table.mean().unstack().assign(cases=table.size().unstack().min(axis=1).astype(str))


def _monitored(config, file):
    """As `drol monitor FILE`, and as `drol monitor` once the file has joined the data."""
    yield "as a file", Monitor(Workspace(config)).check(Dataset.at(config, [str(file)]))
    yield "in the data", Monitor(Workspace(config.model_copy(update={"data": (*config.data, str(file))}))).check()


def _checked(findings):
    return {finding.site for finding in findings if finding.check == "inputs" and finding.site}


def _break_targets(config, file, fault, faulty, rng):
    """Each target gets the fault in one measured feature of its own. Returns those that it changed."""
    rows, broken = pd.read_parquet(file), {}
    numbers = rows[list(config.columns.features)].select_dtypes("number").astype(float)
    rows[list(numbers)] = numbers
    for site, own in numbers.groupby(rows[config.columns.site_columns[0]]):
        feature = rng.choice([name for name in numbers if not name.startswith("year_")])
        values = fault(own[feature], site)
        if not config.is_source(site) and (values != own[feature])[own[feature].notna()].any():
            rows.loc[own.index, feature], broken[site] = values, feature
    rows.to_parquet(faulty)
    return broken


if __name__ == "__main__":
    main(__doc__, [beijing, rivers, warming, flux_towers])
