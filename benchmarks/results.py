"""Runs named studies and writes their tables and plots to results/."""

import argparse
from pathlib import Path

import pandas as pd

FOLDER = Path("results")


def main(description, studies):
    names = {study.__name__: study for study in studies}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(names)}; default: all")
    chosen = parser.parse_args().names or list(names)
    if unknown := set(chosen) - set(names):
        parser.error(f"no such study: {', '.join(unknown)}")
    FOLDER.mkdir(exist_ok=True)
    for name in chosen:
        text = f"## {name}\n\n{names[name].__doc__}\n\n{markdown(names[name]())}\n"
        (FOLDER / f"{name}.md").write_text(text, encoding="utf-8")
        print(text, flush=True)


def markdown(table):
    table = pd.DataFrame(table)
    rows = [["", *table.columns], ["---"] * (table.shape[1] + 1), *table.itertuples()]
    cell = lambda value: "" if pd.isna(value) else f"{value:.3f}" if isinstance(value, float) else str(value)  # noqa: E731
    return "\n".join("| " + " | ".join(map(cell, row)) + " |" for row in rows)


def plot(name, table, ylabel, **options):
    import matplotlib

    matplotlib.use("Agg")
    axes = table.plot(ylabel=ylabel, grid=True, figsize=(7.5, 4), **{"marker": "o", **options})
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    axes.figure.savefig(FOLDER / f"{name}.png", dpi=90, bbox_inches="tight")
    return table
