"""What one of a gateway's transactions writes."""

from collections import Counter
from dataclasses import dataclass, field

import msgspec

from fairtide.log.contract import Message
from fairtide.model.teams import scoped
from fairtide.sdk.feed import Notice


@dataclass
class Output:
    jobs: list[Message] = field(default_factory=list)
    feed: list[Message] = field(default_factory=list)
    forwarded: Counter[str] = field(default_factory=Counter)  # of `jobs`, by team
    notices: list[Notice] = field(default_factory=list)  # among those of `feed`

    def tell(self, notice: Notice) -> None:
        self.feed.append(notice_message(notice))
        self.notices.append(notice)


def notice_message(notice: Notice) -> Message:
    key = getattr(notice, "uid", "") or scoped(getattr(notice, "team", ""), "")
    return Message(msgspec.json.encode(notice), key.encode())
