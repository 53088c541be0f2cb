"""What an error in answer to a commit means."""

from enum import Enum, auto

from pyiceberg import exceptions

from pyiceberg_planutil.errors import Failure, PlanUtilError
from pyiceberg_planutil.io.classification import failure_of, http_status
from pyiceberg_planutil.io.faults import describe

# What pyiceberg's and Java's catalogs say if another branch has taken the sequence number or the row ids.
_TAKEN_BY_ANOTHER_BRANCH = (
    "Cannot add snapshot with sequence number",
    "smaller than the table's next-row-id",
    "is behind table next-row-id",
)
_PLAIN_REFUSALS = (
    exceptions.BadRequestError,
    exceptions.UnauthorizedError,
    exceptions.ForbiddenError,
    exceptions.NoSuchTableError,
)
_DENIALS = exceptions.UnauthorizedError, exceptions.ForbiddenError, PermissionError
_DENYING_STATUSES = 401, 403
_NOT_IMPLEMENTED = 501


class Answer(Enum):
    """None of these proves that the commit did not land, because a client may send a request twice."""

    LOST_RACE = auto()
    DENIED = auto()
    INVALID = auto()
    """Any other refusal. It was a lost race if the table has changed."""
    UNKNOWN = auto()


def meaning_of(error: Exception) -> Answer:
    if isinstance(error, exceptions.CommitFailedException):
        return Answer.LOST_RACE
    if any(words in str(error) for words in _TAKEN_BY_ANOTHER_BRANCH):
        return Answer.LOST_RACE
    if failure_of(error) is Failure.PASSING or isinstance(error, exceptions.CommitStateUnknownException):
        return Answer.UNKNOWN
    status = http_status(error)
    if status in _DENYING_STATUSES or isinstance(error, _DENIALS):
        return Answer.DENIED
    if status:
        return Answer.INVALID if status < 500 or status == _NOT_IMPLEMENTED else Answer.UNKNOWN
    refusals = (*_PLAIN_REFUSALS, exceptions.RESTError, NotImplementedError)
    return Answer.INVALID if isinstance(error, refusals) else Answer.UNKNOWN


def refusal(masked: Exception) -> Exception:
    """Return the error to raise for a refusal. It keeps its type where that already tells what happened."""
    kind = type(masked) if isinstance(masked, _PLAIN_REFUSALS) else PlanUtilError
    return kind(f"The catalog refused the commit: {describe(masked)}")
