"""Write the tables, judge every contestant, print each miss, and put the scores into the docs."""

import re
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import shorten

from conformance.java.session import start_oracle
from conformance.peers.judging import RIGHT, Verdict, judge
from conformance.peers.readers import CONTESTANTS, all_can_ask
from conformance.peers.scores import score_table
from conformance.reads import Case
from conformance.recipes import Recipe
from conformance.tables import RECIPES

_PAGE = Path(__file__).parents[2] / "docs" / "conformance.md"
_SCORES = re.compile(r"(?<=<!-- scores -->\n).*(?=<!-- /scores -->)", re.DOTALL)


def _score(contestant: str, recipes: Sequence[Recipe], cases: Sequence[Case]) -> list[Verdict]:
    verdicts = judge(contestant, cases)
    for recipe, case, verdict in zip(recipes, cases, verdicts, strict=True):
        if verdict.outcome != RIGHT:
            print(f"{contestant} {verdict.outcome}: {recipe.name}: {case.read}: {shorten(verdict.detail, 400)}")
    return verdicts


def main() -> None:
    with TemporaryDirectory() as warehouse:
        with start_oracle(Path(warehouse)) as spark:
            reads = [(recipe, case) for recipe in RECIPES for case in recipe.steps(recipe.table(spark))]
        recipes, cases = zip(*((recipe, case) for recipe, case in reads if all_can_ask(case)), strict=True)
        table = score_table(recipes, {contestant: _score(contestant, recipes, cases) for contestant in CONTESTANTS})
    _PAGE.write_text(_SCORES.sub(table, _PAGE.read_text()))
    print(table)


if __name__ == "__main__":
    main()
