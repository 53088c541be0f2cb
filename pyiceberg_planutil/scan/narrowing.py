"""Pruning the files of a finished plan by a further filter."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from pyiceberg_planutil.core.tasks import Tasks
from pyiceberg_planutil.errors import UnreadableFileError
from pyiceberg_planutil.manifests.entries import SCAN_CACHE
from pyiceberg_planutil.manifests.finding import FileFinder, ManifestRange, Query
from pyiceberg_planutil.manifests.table import TableView
from pyiceberg_planutil.reader.request import ScanRequest


def pruned_again(tasks: Tasks, ranges: Sequence[ManifestRange], request: ScanRequest) -> Tasks:
    """Drop the splits of the files that a request's filter rules out. The files came from `ranges`."""
    finder = FileFinder(Query(request.row_filter, request.schema), SCAN_CACHE)
    kept: set[str] = set()
    try:
        for files in finder.find(TableView.of(request), ranges, (), Counter()):
            kept.update(files.source.paths(np.arange(len(files))))
    except UnreadableFileError:  # manifests can expire before the files that they list
        return tasks
    paths = tasks.files.source.paths(tasks.splits.files)
    return tasks.keeping(np.array([path in kept for path in paths], np.bool_))
