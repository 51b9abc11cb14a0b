"""Sizes past which input is refused. docs/limits.md lists them for users."""

MAX_LABELS = 10_000
# For multi-class targets: the classes of one, the targets and labels, and all their classes.
MAX_CLASSES, MAX_TARGETS, MAX_ALL_CLASSES = 2_000, 1_000, 5_000
MAX_FEATURES = 10_000_000
MAX_LINE_BYTES = 64 * 2**20
MAX_UNPACKED_BYTES = 16 * 2**30
# Rows times labels. A short sparse file can ask for a far larger matrix than it is itself.
MAX_LABEL_CELLS = 10**9
# A sheet is read as one rectangle, which a single stray cell can make huge.
MAX_SHEET_CELLS = 100_000_000
# A JSON array is parsed as one document.
MAX_JSON_BYTES = 2**30
# Lists and objects inside one cell.
MAX_NESTING = 32
# Levels of a tag such as a/b/c.
MAX_HIERARCHY_DEPTH = 100
MAX_VECTOR_LENGTH = 65_536
MAX_PICTURE_PIXELS, MAX_PICTURE_ASPECT = 80_000_000, 100
# One request to `labelchain serve`.
MAX_REQUEST_BYTES, MAX_REQUEST_ROWS = 8 * 2**20, 1_000
MAX_FILES = 100_000
MAX_WEIGHTS = 500_000_000
# The auto learner holds each scorer's out-of-fold logit for every row and label.
MAX_AUTO_LABELS = 3_000
MAX_AUTO_CELLS = 100_000_000

MAX_BEAM_WIDTH = 1_000_000
MAX_SAMPLES = 1_000_000
MAX_TOP_K = 100_000
MAX_CHAINS = 1_000
MAX_NODES = 10**12
# Best-first search keeps its nodes in memory; branch and bound does not.
MAX_QUEUED_NODES = 10_000_000
# Label sets held for one row (beam width, samples or k) times labels and chains.
MAX_ROW_CELLS = 50_000_000
MAX_RESULT_BYTES = 8 * 2**30
