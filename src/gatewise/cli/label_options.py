"""The options of `gatewise label`, in groups."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

_Price = Annotated[tuple[float, float] | None, Parameter(negative="")]


@dataclass(frozen=True)
class FilePromises:
    """What to certify about the file: either agreement, or a filter's recall and precision.

    Args:
        agreement: The least share of rows that have the reference's answer, such as 0.95.
        positive: For a filter, the label to find.
        recall: The least share of the reference's positives that are found; 1 if left out.
        precision: The least share of the rows labelled positive that are so; 1 if left out.
        delta: The allowed chance that the promise fails.
        seed: The seed of the sample. Trying several voids the guarantee.
    """

    agreement: float | None = None
    positive: str | None = None
    recall: float | None = None
    precision: float | None = None
    delta: float = 0.1
    seed: int = 0


@dataclass(frozen=True)
class Models:
    """The reference, and any cheap model.

    Args:
        reference_url: The expensive model's base URL. Its key comes from GATEWISE_REFERENCE_KEY.
        reference_model: The model to ask it for.
        reference_price: Dollars for a million tokens in, and out. It is looked up if left out.
        cheap_url: The base URL of a cheap model, which is asked about every row. Its key comes from
            GATEWISE_CHEAP_KEY.
        cheap_model: The model to ask it for.
        cheap_price: Its dollars for a million tokens in, and out.
        cheap_answers: A column that holds a cheap model's answers already.
        cheap_confidence: A column with its confidence, higher where it is surer.
    """

    reference_url: str | None = None
    reference_model: str | None = None
    reference_price: _Price = None
    cheap_url: str | None = None
    cheap_model: str | None = None
    cheap_price: _Price = None
    cheap_answers: str | None = None
    cheap_confidence: str | None = None


@dataclass(frozen=True)
class Calling:
    """How the endpoints are called, and what may be spent.

    Args:
        budget: The most dollars to spend on both models, earlier runs of this job included.
        max_calls: The most calls to the reference, earlier runs included.
        journal: The file that keeps every reply. If left out, DATA.journal in the output's folder.
        concurrency: The most calls in flight at a time.
        requests_per_minute: The most calls a minute to each endpoint.
        retries: How often a failed call is tried again before the job stops.
        timeout: The seconds that a call may take.
        max_tokens: The longest reply, any reasoning included.
        temperature: The sampling temperature. If left out, the endpoint's own.
    """

    budget: float | None = None
    max_calls: int | None = None
    journal: Path | None = None
    concurrency: int = 8
    requests_per_minute: float | None = None
    retries: int = 8
    timeout: float = 300.0
    max_tokens: int = 4096
    temperature: float | None = None


@dataclass(frozen=True)
class LocalModel:
    """The model that learns from the reference's answers.

    Args:
        embedding: Xenova/all-MiniLM-L6-v2 or a folder, to read text through embeddings instead of
            words.
        save: A .gw file for a router that is trained on these labels and certified for new rows.
        calibration_size: How many more random rows are asked to certify that router.
    """

    embedding: str | None = None
    save: Path | None = None
    calibration_size: int = 1000
