"""Java's iterables as Python lists."""

from functools import cache
from typing import Any

from py4j.java_gateway import JavaMember, JavaObject
from pyspark import SparkContext


def as_list(iterable: JavaObject) -> list[Any]:
    """Run the iterable in Java. py4j's own iterator takes any exception for the end, which would cut answers short."""
    items = _new_array_list()(iterable)
    return [items.get(index) for index in range(items.size())]


@cache
def _new_array_list() -> JavaMember:
    """Look the method up once: each dot is a call to the JVM."""
    return SparkContext._jvm.org.apache.iceberg.relocated.com.google.common.collect.Lists.newArrayList
