"""Judge readers in a child process, which they may abort or hang."""

import multiprocessing
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection

from conformance.peers.readers import CONTESTANTS
from conformance.reads import Case
from conformance.rows import difference, rows_of

RIGHT, WRONG, FAILED = OUTCOMES = ("right", "silently wrong", "failed")
_PATIENCE_SECONDS = 120


@dataclass(frozen=True)
class Verdict:
    outcome: str
    detail: str = ""


def judge(contestant: str, cases: Sequence[Case]) -> list[Verdict]:
    """Give one verdict a case. A crash costs the contestant only the case that it happened on."""
    verdicts: list[Verdict] = []
    while len(verdicts) < len(cases):
        verdicts.extend(_until_crash(contestant, cases[len(verdicts) :]))
    return verdicts


def _until_crash(contestant: str, cases: Sequence[Case]) -> Iterator[Verdict]:
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_serve, args=(contestant, cases, sender))
    child.start()
    sender.close()
    try:
        for _ in cases:
            if not receiver.poll(_PATIENCE_SECONDS):
                yield Verdict(FAILED, "no answer in time")
                return
            yield receiver.recv()
    except EOFError:
        yield Verdict(FAILED, "the process died")
    finally:
        child.kill()
        child.join()


def _serve(contestant: str, cases: Sequence[Case], sender: Connection) -> None:
    for case in cases:
        try:
            batches = list(CONTESTANTS[contestant](case))
        except BaseException as error:  # A Rust panic is no Exception.
            sender.send(Verdict(FAILED, repr(error)))
        else:
            wrong = difference(rows_of(batches), rows_of([case.expected]))
            sender.send(Verdict(WRONG if wrong else RIGHT, wrong))
