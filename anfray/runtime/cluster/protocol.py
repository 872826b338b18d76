"""The messages on the links. Each is a list: its kind, the number of the call or request, then the fields shown.

A call's values are numbered: its inputs first, then the outputs of its Externals. Externals are numbered from 1 in
program order, across devices. Only the driver opens and ends a call, so it can always clean up after a lost actor.
An operand is the number of a value, or a list that holds a boxed constant.
"""

from typing import Final

DRIVER: Final = 0  # Its number as a peer. Each actor gets a number that is never used again.

# Driver to device.
OPEN: Final = 1  # program key, depth limit, coordinator, whether to report spans
INPUT: Final = 2  # value, boxed array, its window in the driver, {value: window} of a parcel or None, is written
OBJECT: Final = 3  # value, boxed object, is written
BIND: Final = 4  # value, resident array
SYNCED: Final = 5  # The host actions so far have run.
REFUSED: Final = 6  # A host action raised.
END: Final = 7  # values to return, whether to return written inputs, residents to copy. It stops the coordinator too.

# Driver to coordinator.
START: Final = 8  # program key, depth limit, {device name: peer}, operands, {value: peers that have it}, largest input,
# and with checkpoints a boxed (seconds until one is due, None or (the VM's state to resume, {value: peer}))
GO_ON: Final = 9  # seconds until the next checkpoint is due

# Coordinator to device. RUN and FREE take effect in order; the others at once.
RUN: Final = 10  # external, segment, operands, first output, [(peer, external) that must have passed]
FREE: Final = 11  # value
SEND: Final = 12  # value, peer: as soon as it exists. The driver may ask this too, and be asked it.
NOTIFY: Final = 13  # external, peer: say PASSED once everything here up to that External has succeeded.

# Device to device or coordinator.
VALUE: Final = 14  # value, boxed
PASSED: Final = 15  # external
FAILED: Final = 16  # external

# To the driver.
ACTION: Final = 17  # action, boxed values
SYNC: Final = 18  # Asks for SYNCED.
RETURNED: Final = 19  # operands, {value: the peer that made it}
RAISED: Final = 20  # the peer that keeps the Fault, which the driver fetches through Ray
PAUSED: Final = (
    21  # the VM's boxed state, {value: peer}. The devices are idle, and the driver gets their values through Ray.
)
RESULT: Final = 22  # boxed (outputs, written inputs, copies of residents) or None, problem or None
TROUBLE: Final = 23  # problem: a value could not be sent.
LOST: Final = 24  # In place of a call's number, the peer whose link broke; then why.
REPORT: Final = 25  # {subject: figures}, as `Peer.report` makes it. It answers PING, and precedes what ends a call.

# The driver's requests outside any call, and the answer to HOLD and FETCH.
PING: Final = 26
HOLD: Final = 27  # resident array, boxed array
FETCH: Final = 28  # resident array
DROP: Final = 29  # resident array
UNLOAD: Final = 30  # program key
ANSWER: Final = 31  # boxed array or None, problem or None
