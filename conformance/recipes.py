"""A recipe writes one table and yields its cases as it goes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from pyspark.sql import SparkSession

from conformance.java.table import SparkTable
from conformance.reads import Case

FORMATS = ("parquet", "orc", "avro")

Cases = Iterator[Case]
Steps = Callable[[SparkTable], Cases]


@dataclass(frozen=True)
class Recipe:
    steps: Steps
    file_format: str
    version: int

    @property
    def name(self) -> str:
        return f"{self.steps.__name__}_{self.file_format}_v{self.version}"

    @property
    def topic(self) -> str:
        return self.steps.__module__.rpartition(".")[2]

    def table(self, spark: SparkSession) -> SparkTable:
        return SparkTable(spark, f"db.{self.name}", self.file_format, self.version)


RECIPES: list[Recipe] = []


def recipe(formats: Sequence[str] = FORMATS, versions: Sequence[int] = (2,)) -> Callable[[Steps], Steps]:
    """Register the steps once for each file format and format version."""

    def register(steps: Steps) -> Steps:
        RECIPES.extend(Recipe(steps, *layout) for layout in product(formats, versions))
        return steps

    return register
