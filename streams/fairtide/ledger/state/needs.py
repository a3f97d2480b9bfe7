"""A need: all that a pod asks of a node's devices."""

from functools import lru_cache

from fairtide.model.shape import DeviceClaim


class Need:
    """Immutable. Get one from `need_of`, so that caches can compare them by identity."""

    __slots__ = ("claims", "has_shared_claims", "plain", "varies_by_node")

    def __init__(self, claims: tuple[DeviceClaim, ...], plain: tuple[tuple[str, int], ...]) -> None:
        self.claims = claims
        self.plain = plain  # the devices that it requests as resources
        self.has_shared_claims = any(claim.shared_as for claim in claims)
        self.varies_by_node = any(
            option.nodes for claim in claims for each in claim.requests for option in each.options
        )


need_of = lru_cache(maxsize=1 << 12)(Need)
