"""What the objects are called, and the few keys that they have beside the policy's own."""

from fairtide.formats.metadata import Object

GROUP = "fairtide.io"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
POOL = "FairtidePool"
QUEUE = "FairtideQueue"
PLURALS = {POOL: "fairtidepools", QUEUE: "fairtidequeues"}

DEFAULT_POOL = "default"
POOL_KEY = "pool"  # of a queue: its FairtidePool
PATH_KEY = "path"  # of a queue whose path is no name for an object
ANY_QUEUE_KEY = "any_queue"  # of a pool that lists none

SOURCE_PREFIX = "the objects of cluster "  # how the source of a bridge's policy begins


def name_of(raw: Object) -> str:
    """An object's own name."""
    return str(raw["metadata"]["name"])


def title_of(raw: Object) -> str:
    """Such as `FairtideQueue research`."""
    return f"{raw['kind']} {name_of(raw)}"


def pool_of(raw: Object) -> str:
    """The pool that an object of either kind belongs to."""
    return name_of(raw) if raw["kind"] == POOL else str(raw["spec"].get(POOL_KEY, DEFAULT_POOL))


def path_of(queue: Object) -> str:
    """The queue's name in the policy."""
    return str(queue["spec"].get(PATH_KEY, name_of(queue)))
