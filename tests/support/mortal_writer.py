"""`fairtide`, killed as soon as so many of its writes to Kafka have landed.

python -P mortal_writer.py COUNT restore ...
"""

import os
import signal
import sys
from itertools import count

from fairtide.cli.app import main
from fairtide.log.kafka.sender import Sender
from fairtide.log.kafka.topics import KafkaTopics
from fairtide.log.kafka.writer import KafkaWriter

WRITES = {KafkaTopics: ("create_missing", "trim"), Sender: ("send",), KafkaWriter: ("commit",)}


def dying_after(write, writes, last):
    def mortal(*arguments, **options):
        answer = write(*arguments, **options)
        if next(writes) == last:
            os.kill(os.getpid(), signal.SIGKILL)
        return answer

    return mortal


if __name__ == "__main__":
    last, writes = int(sys.argv.pop(1)), count(1)
    for owner, names in WRITES.items():
        for name in names:
            setattr(owner, name, dying_after(getattr(owner, name), writes, last))
    main()
