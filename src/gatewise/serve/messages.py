"""The JSON that the server takes and gives."""

from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from gatewise.core.errors import InputError
from gatewise.monitor.audits import Answer
from gatewise.monitor.supervisor import RouterStatus
from gatewise.serve.settings import MAX_ROWS
from gatewise.stats.arrays import Label

T = TypeVar("T")

Cell = Label | None
Row = dict[str, Cell] | list[Cell] | str
ChatRow = dict[str, Any] | list[Any] | str
Probabilities = dict[str, float | None] | list[float | None]
_BATCH = Meta(max_length=MAX_ROWS)


class HttpError(Exception):
    """A request that gets an error with this HTTP status. An `InputError` gets 400."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Problem(Struct):
    message: str
    type: str
    param: str | None = None
    code: str | None = None


class Failure(Struct):
    """Every error, in the shape that OpenAI's clients read."""

    error: Problem


def failure(status: int, message: str) -> bytes:
    """Return the body of an error."""
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return msgspec.json.encode(Failure(Problem(message, kind)))


def decode(decoder: msgspec.json.Decoder[T], body: bytes) -> T:
    """Read a request's body."""
    try:
        return decoder.decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"The body is not the JSON that this path takes: {error}") from None


class RowsRequest(Struct, forbid_unknown_fields=True):
    """One `row` or several `rows`: each by column name, in column order, or a prompt."""

    row: Row | UnsetType = UNSET
    rows: Annotated[list[Row], _BATCH] | UnsetType = UNSET


class ChatRowsRequest(Struct, forbid_unknown_fields=True):
    """The same for a router that reads chat requests. A row may also be a request, or hold one."""

    row: ChatRow | UnsetType = UNSET
    rows: Annotated[list[ChatRow], _BATCH] | UnsetType = UNSET


class Decision(Struct, gc=False):
    """`routed`: the surrogate answers. `audit`: feedback is wanted. `score` is null if the gate
    gave no finite one, and `prediction` if the reference must answer but is not in the file.

    Where the models have names, `model` answers, and feedback is about the `candidate`.
    """

    id: str
    routed: bool
    audit: bool
    score: float | None
    certificate: str
    prediction: Cell | list[Cell] | UnsetType = UNSET
    model: str | UnsetType = UNSET
    candidate: str | UnsetType = UNSET


class StepRequest(Struct, forbid_unknown_fields=True):
    """One request's features, and the confidence of each model that has answered, by its name."""

    row: dict[str, Cell] | str
    confidences: dict[str, Cell] = {}


class ChatStepRequest(Struct, forbid_unknown_fields=True):
    """The same for a router that reads chat requests."""

    row: ChatRow
    confidences: dict[str, Cell] = {}


class Ask(Struct):
    """Call this model, and send the request again with its confidence."""

    ask: str


class Decisions(Struct):
    decisions: list[Decision]


class SetRow(Struct, forbid_unknown_fields=True):
    """`by` and `weight` are for sets that were calibrated with groups or weights."""

    probabilities: Probabilities
    by: Label | None = None
    weight: float | None = None


class SetsRequest(Struct, forbid_unknown_fields=True):
    """One `row` or several `rows`: each the probabilities, by class or in class order."""

    row: SetRow | list[float | None] | UnsetType = UNSET
    rows: Annotated[list[SetRow | list[float | None]], _BATCH] | UnsetType = UNSET


class SetDecision(Struct):
    """`prediction` is the top label. `review`: a person should look; `audit`: drawn at random."""

    id: str
    set: list[Label]
    prediction: Cell
    review: bool
    audit: bool
    certificate: str


class SetDecisions(Struct):
    decisions: list[SetDecision]


class IntervalRow(Struct, forbid_unknown_fields=True):
    """A number, or a lower and an upper quantile, with whatever else calibration had."""

    prediction: float | tuple[float, float] | None
    scale: float | None = None
    by: Label | None = None
    weight: float | None = None


_IntervalRow = IntervalRow | float | tuple[float, float]


class IntervalsRequest(Struct, forbid_unknown_fields=True):
    """One `row` or several `rows`. A prediction alone may stand for its row."""

    row: _IntervalRow | UnsetType = UNSET
    rows: Annotated[list[_IntervalRow], _BATCH] | UnsetType = UNSET


class IntervalDecision(Struct):
    """An infinite end is null."""

    id: str
    lower: float | None
    upper: float | None
    certificate: str


class IntervalDecisions(Struct):
    decisions: list[IntervalDecision]


class Feedback(Struct, forbid_unknown_fields=True):
    """Whether the surrogate's answer was `safe`, or the true `label` and the `reference`'s answer.

    `degradation` is the reference's quality minus the surrogate's, and `quality` is the two in the
    other order. For a chat that the reference answered, `compared` says that the surrogate's
    answer was seen.
    """

    id: Annotated[str, Meta(max_length=64)]
    safe: bool | None = None
    label: Answer | None = None
    reference: Answer | None = None
    compared: bool = False
    degradation: float | None = None
    quality: tuple[float, float] | None = None


FeedbackRequest = Feedback | Annotated[list[Feedback], _BATCH]


class Receipt(Struct):
    """It is on disk: `counted` by the monitor or the sets, only `stored`, or `repeated`."""

    id: str
    status: Literal["counted", "stored", "repeated"]


class SetsStatus(Struct):
    """Of sets or intervals. `coverage` is weighted by the chance of a label, and `level` is the
    miss rate aimed at now."""

    description: str
    rows: int
    labels: int
    coverage: float | None
    reviews: int
    waiting: int
    level: list[float]


class FileStatus(Struct):
    """`problem` says why a newer file at the same path is not in use."""

    name: str
    certificate: str
    problem: str | None


class Status(Struct):
    files: list[FileStatus]
    router: RouterStatus | None
    sets: SetsStatus | None
    ledger_problem: str | None


class Health(Struct):
    status: Literal["ok"]


def rows_of(request: RowsRequest | ChatRowsRequest | SetsRequest | IntervalsRequest) -> list[Any]:
    """Return the request's rows, be they one or several."""
    if (request.row is UNSET) == (request.rows is UNSET):
        raise InputError('The body must hold either "row" or "rows".')
    return [request.row] if request.rows is UNSET else request.rows
