"""The limits that clients, the store and runners agree on."""

MIB = 1024 * 1024

# This limits one event or inbox item. It leaves room for an envelope under the 4 MiB that stock clients
# accept.
ITEM_BYTES = 3 * MIB
# An InputTaken wraps a whole item, so the store allows an event this much more.
ENVELOPE_BYTES = 64 * 1024
BLOB_BYTES = 64 * MIB
CHUNK_BYTES = MIB
APPEND_BYTES = 64 * MIB
# Databases hold signed 64-bit integers.
MOST_COUNT = 2**63 - 1
NAME_BYTES = 256
MOST_LABELS = 16
# How much of a first message is searched, and how many words one search may have.
SEARCHED_CHARS = 2_000
SEARCH_WORDS = 32
FILTER_IDS = 100
JSON_DEPTH = 128
# The entries in one page of a list.
DEFAULT_PAGE = 100
LARGEST_PAGE = 1_000
UNREAD_ITEMS = 10_000
RESULT_CHARS = 50_000
# A page of long text leaves room for a closing note, so that it is never itself cut.
PAGE_CHARS = RESULT_CHARS - 1_000
BATCH_CREATES = 1_000
TREE_DEPTH = 5
TREE_SPAWNS = 200
WAVE_TASKS = 100_000
# Every provider accepts these types.
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
PDF_TYPE = "application/pdf"
# The longest that a store leaves a following stream without a message.
HEARTBEAT_S = 15.0
# A context is copied to every child, so it is kept small.
CONTEXT_BYTES = 64 * 1024
SECRETS_BYTES = 64 * 1024
# A shorter secret would match ordinary text, which scrubbing would then damage.
LEAST_SECRET_CHARS = 8
# A task's priority is at most this far from 0, either way.
MOST_PRIORITY = 1000
