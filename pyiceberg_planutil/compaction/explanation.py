"""A compaction plan, for a person."""

from collections.abc import Sequence

from pyiceberg_planutil.compaction.groups import FileGroup
from pyiceberg_planutil.display.page import Bar, Chart, Page
from pyiceberg_planutil.display.words import counted, printable, size
from pyiceberg_planutil.writing.sizes import FileSizes


def compaction_page(
    title: str, details: dict[str, str], file_sizes: Sequence[int], groups: Sequence[FileGroup], sizes: FileSizes
) -> Page:
    tasks = [task for group in groups for task in group.tasks]
    rewritten = sum(group.size_bytes for group in groups)
    deletes = set().union(*(task.delete_files for task in tasks))
    left = [_expected_bytes(group) for group in groups]
    files, total = len(file_sizes), sum(file_sizes)
    files_after = files - len(tasks) + sum(sizes.expected_files(own) for own in left if own)
    total_after = total - rewritten + sum(left)
    bars = [
        Bar("Before", files, f"{counted(files, 'file')}, {size(total)}", "muted"),
        Bar("After", files_after, f"about {counted(files_after, 'file')}, {size(total_after)}"),
    ]
    details = details | {
        "Target": f"{size(sizes.target)} a file; {size(sizes.least)} to {size(sizes.most)} is good enough",
        "Deletes": f"{counted(len(deletes), 'delete file')} to apply" if deletes else "",
    }
    if groups:
        summary = f"{counted(len(tasks), 'file')} ({size(rewritten)}) to rewrite, in {counted(len(groups), 'group')}"
        verdict = "Nothing has been written."
    else:
        summary = "nothing to compact"
        verdict = f"No group of the {counted(files, 'file')} is worth rewriting."
    return Page(
        title=printable(title),
        summary=summary,
        details={name: printable(text) for name, text in details.items() if text},
        charts=[Chart("Data files", "if they compress as they do now", bars)] if groups else [],
        findings=[],
        verdict=verdict,
    )


def _expected_bytes(group: FileGroup) -> int:
    """Take each row of a delete file to remove one row of the group, unless they are more than it has."""
    deleted = sum(delete.record_count for delete in set().union(*(task.delete_files for task in group.tasks)))
    removed = group.size_bytes * deleted // group.record_count if 0 < deleted < group.record_count else 0
    return group.size_bytes - removed
