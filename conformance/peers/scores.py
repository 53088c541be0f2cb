"""The score table, in Markdown."""

from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.metadata import version

from more_itertools import map_reduce

from conformance.peers.judging import OUTCOMES, Verdict
from conformance.recipes import Recipe


def score_table(recipes: Sequence[Recipe], verdicts: Mapping[str, Sequence[Verdict]]) -> str:
    """Count each contestant's outcomes by topic. `recipes` names the table of each read."""

    def row(title: str, reads: Sequence[int]) -> list[str]:
        counts = [Counter(column[read].outcome for read in reads) for column in verdicts.values()]
        return [title, str(len(reads)), *(" / ".join(str(count[outcome]) for outcome in OUTCOMES) for count in counts)]

    every_read = range(len(recipes))
    groups = map_reduce(every_read, lambda read: _group(recipes[read]))
    header = ["Tables", "Reads", *(f"{contestant} {version(contestant)}" for contestant in verdicts)]
    body = [row(title, groups[title]) for title in sorted(groups, key=lambda title: not title.startswith("Parquet"))]
    rows = [header, ["---"] * len(header), *body, row("All", every_read)]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in rows)


def _group(recipe: Recipe) -> str:
    """Keep ORC and Avro apart, so that a reader that lacks a format does not lose on every topic."""
    titles = {"parquet": f"Parquet: {recipe.topic.replace('_', ' ')}", "orc": "ORC", "avro": "Avro"}
    return titles[recipe.file_format]
