"""The input schemas of every release, which its producers can use in any pool.

When an input's schema changes, add a line for the new one. Never remove a line.
"""

from hashlib import blake2b

from fairtide.log.schemas import MARKER

_DIGEST_OF_FINGERPRINT = {
    # Since 0.1.0
    "fd27901ba9d819f3": "653988ef6458fe25472ab510a13a2599",  # NodeEvent
    "b1d55438be843959": "f02b809f6d66791def5d3821c771beee",  # TopologyEvent
    "f0049e408a265dc1": "3bc475b96547b0c84b1683aae09f2c17",  # NamespaceEvent
    "c87c5a486784782f": "101a225dc6a0ef8ca27ae5ab6b4ddd8f",  # GroupEvent
    "3eea671dc1653bd2": "d8ae9259b24d772aad1f7289bcf6469c",  # UsageEvent
    "ccff16445d18d597": "3fdec7082bac5cde478b28f896014487",  # PodEvent
    "7d3850ddd5ae2f1e": "42be7fcd8baf1b73898a4163d549010a",  # SyncEvent
    "602bd93b8056d53c": "a0820931ce3a4a3c0acdae868e5b70da",  # OutcomeEvent
    "6f9ee41bf4e37632": "fc30c70ca26ad3b996643a8a7a38b0d5",  # PolicyEvent
    "f8701f44af7d01f0": "cca76ba5456b2e068f5aaf8802700522",  # ControlEvent
    "0de7142d84799ee8": "bafe7e2231ef2e45fb2bf2e681e7bcfc",  # Shape
    # Since 0.2.0
    "c5b38c003457330b": "7203a834e2f0f51c703c76ade13c96cb",  # NodeEvent
    "b1f08e407b2466c4": "a57c36a2e6de31110e8ddfccc30a1326",  # GroupEvent
    "ac23d9a3df882b01": "0d766d2b92ca0bad59006fd899285d5e",  # BudgetEvent
    "8fe69c180a4a7e1c": "3c1c13774ccb5c5361ee2fa0f4991ef2",  # PodEvent
    "181fe5c17b847d46": "6ea486273398e1f7e13263ff8be4050f",  # SyncEvent
    "3f69606f13291aca": "40b8addf87433b2a4de8a7528ffcdb6d",  # Shape
}
RELEASED_INPUTS = {
    MARKER + bytes.fromhex(fingerprint): digest
    for fingerprint, digest in _DIGEST_OF_FINGERPRINT.items()
}


def digest_of_schema(canonical_text: str) -> str:
    return blake2b(canonical_text.encode(), digest_size=16).hexdigest()
