"""PyArrow's private forms."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc


class Call(NamedTuple):
    """A function of `pyarrow.compute` in an expression. An argument is a call, a scalar or the path of a field."""

    function: str
    arguments: list[Any]
    options: pa.StructScalar | None = None


def expression_tree(expression: pc.Expression) -> Any:
    """Return what an expression is made of, which only its pickle tells. No field's name may hold a line break."""
    batch = pa.ipc.open_file(expression.__reduce__()[1][0]).get_batch(0)
    text = batch.schema.to_string(truncate_metadata=False)  # `metadata` would drop the keys that repeat
    steps = iter(re.findall(r"^(\w+): '(.*)'$", text.partition("-- schema metadata --")[2], re.MULTILINE))

    def parts() -> Iterator[tuple[str, Any]]:
        """Yield the kind and the value of each node, up to the end of the call that holds them."""
        for key, value in steps:
            if key == "end":
                return
            if key == "call":
                inner = list(parts())
                options = [part for kind, part in inner if kind == "options"]
                arguments = [part for kind, part in inner if kind != "options"]
                yield key, Call(value, arguments, *options)
            elif key in ("literal", "options"):
                yield key, batch[int(value)][0]
            elif key == "field_ref":
                yield key, (value,)
            else:  # a nested field, whose value is the number of names that follow
                yield key, tuple(name for _, name in islice(steps, int(value)))

    _, tree = next(parts())
    return tree
