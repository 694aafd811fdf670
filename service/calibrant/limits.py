"""Fixed limits on input. docs/reference/limits.md lists each, with the answer past it."""

from calibrant.errors import TooLargeError

ROWS = 10_000_000
SCORES = 50_000_000  # rows times columns: ImageNet's validation logits fit
JSON_VALUES = 25_000_000
STORED_ROWS = 1_000_000  # in one request
ATOMIC_ROWS = 10_000  # more are stored in parts, so that other writers get their turn
ERASED_IDS = 10_000
READ_SCORES = 10_000_000  # rows times classes that a refit or the windows read back
CLASSES = 10_000
MATRIX_CLASSES = 1_000  # the method has a parameter for each pair of classes
SQL_CLASSES = 20  # each class's expression holds the whole map
BINS = 1_000
LABELS = 1_000  # of a multi-label model
COUNT = 1_000_000_000_000_000  # in all: sums stay exact as floats
SEGMENT_COLUMNS = 16
MODEL_SEGMENT_COLUMNS = 32  # over all of a model's observations
SEGMENT_VALUES = 50_000  # of a version, over all its columns
SEGMENTED_SCORES = 10_000_000  # rows times classes of a fit with segments
FEATURE_COLUMNS = 16
FEATURE_VALUES = 5_000_000  # rows times feature columns of a fit
WATCHED_SEGMENTS = 200
SEGMENTS = 1_000
FITTED_PARTS = 100  # for a cost's cutoffs without a model, where each part gets a fit
SEGMENT_CELLS = 100_000  # segments times bins, or times classes
NAME_LENGTH = 256
TEXT_LENGTH = 2_000
OPTIONS_BYTES = 64 * 1024  # bodies that carry no rows
PAGE = 1_000
MAGNITUDE = 1e100  # squares and differences of scores stay finite
WINDOWS = 2_000
EMPTY_CELLS = 2_000_000  # of a workbook, unless a tenth of its cells are filled


def require(count: int, limit: int, what: str) -> None:
    """Refuse ``count`` of ``what`` where that is over ``limit``."""
    if count > limit:
        raise TooLargeError(f"There are {count:,} {what}, but the limit is {limit:,}.")
