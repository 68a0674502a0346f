"""The expected results, one CSV for each setting, and how a run compares with them."""

import csv
from pathlib import Path
from typing import NamedTuple

# From best to worst. A model that eager cannot run is tested no more, so that is the worst.
STATUSES = ("pass", "fail_to_compile", "fail_accuracy", "fail_to_run", "eager_fail_to_run")


class Setting(NamedTuple):
    device: str
    backend: str
    shapes: str
    mode: str

    def __str__(self):
        return "-".join(self)

    @property
    def trains(self):
        return self.mode == "training"


class Score(NamedTuple):
    status: str
    graph_breaks: int = 0
    graphs: int = 0

    def __str__(self):
        return f"{self.status} (breaks: {self.graph_breaks}, graphs: {self.graphs})"


def verdict(expected, found):
    """One of "same", "worse", "better" and "new". Counts are compared only where the status is the same."""
    if expected is None:
        return "new"
    if found.status != expected.status:
        return "worse" if STATUSES.index(found.status) > STATUSES.index(expected.status) else "better"
    if found.graph_breaks > expected.graph_breaks or found.graphs > expected.graphs:
        return "worse"
    return "same" if found == expected else "better"


def read(path: Path):
    """The score of each model; none if the file does not exist."""
    if not path.exists():
        return {}
    scores = {}
    with path.open(newline="") as file:
        for line, row in list(enumerate(csv.reader(file), 1))[1:]:
            if len(row) != 4 or row[1] not in STATUSES or not all(map(str.isdecimal, row[2:])):
                raise ValueError(f"{path}:{line}: expected a model, a status and two counts, not {row}")
            scores[row[0]] = Score(row[1], *map(int, row[2:]))
    return scores


def write(path: Path, scores):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(("model", *Score._fields))
        writer.writerows((model, *score) for model, score in sorted(scores.items()))


def judge(jobs, measure, folder: Path, *, update):
    """Measure each (setting, model) and print how it compares. Returns the exit status."""
    verdicts = []
    for (setting, model), (found, note) in zip(jobs, measure(jobs), strict=True):
        path = folder / f"{setting}.csv"
        scores = read(path)
        verdicts.append(verdict(scores.get(model), found))
        was = f", expected {scores[model]}" if model in scores and verdicts[-1] != "same" else ""
        print(f"{verdicts[-1]:<7}{setting!s:<33}{model:<41}{found}{was} {note}".rstrip(), flush=True)
        if update:  # At once, so that an interrupted run loses nothing.
            write(path, scores | {model: found})
    worse, same = verdicts.count("worse"), verdicts.count("same")
    print(f"{same} as expected, {worse} worse, {len(verdicts) - same - worse} better or new")
    if update or same == len(verdicts):
        return 0
    if not worse:
        print("Record the improvement: run this again with --update")
    return 1
