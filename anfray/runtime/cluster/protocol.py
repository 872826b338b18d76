"""The messages on the links. Each is a list: its kind, the number of the call or request, then the fields shown.

A call's values are numbered: its inputs first, then the outputs of its Externals. Externals are numbered from 1 in
program order, across devices. Only the driver opens and ends a call, so it can always clean up after a lost actor.
An operand is the number of a value, or a list that holds a boxed constant.
"""

from typing import Final

DRIVER: Final = 0  # Its number as a peer. Each actor gets a number that is never used again.

# Driver to device.
OPEN: Final = 1  # program key, depth limit, coordinator
INPUT: Final = 2  # value, boxed array, its window in the driver, {value: window} of a parcel or None, is written
OBJECT: Final = 3  # value, boxed object, is written
BIND: Final = 4  # value, resident array
SYNCED: Final = 5  # The host actions so far have run.
REFUSED: Final = 6  # A host action raised.
END: Final = 7  # values to return, whether to return written inputs. It also stops the call, on the coordinator too.

# Driver to coordinator.
START: Final = 8  # program key, depth limit, {device name: peer}, operands, {value: peers that have it}, largest input

# Coordinator to device. RUN and FREE take effect in order; the others at once.
RUN: Final = 9  # external, segment, operands, first output, [(peer, external) that must have passed]
FREE: Final = 10  # value
SEND: Final = 11  # value, peer: as soon as it exists. The driver may ask this too, and be asked it.
NOTIFY: Final = 12  # external, peer: say PASSED once everything here up to that External has succeeded.

# Device to device or coordinator.
VALUE: Final = 13  # value, boxed
PASSED: Final = 14  # external
FAILED: Final = 15  # external

# To the driver.
ACTION: Final = 16  # action, boxed values
SYNC: Final = 17  # Asks for SYNCED.
RETURNED: Final = 18  # operands, {value: the peer that made it}
RAISED: Final = 19  # the peer that keeps the Fault, which the driver fetches through Ray
RESULT: Final = 20  # boxed (outputs, written inputs) or None, problem or None, externals, {peer: (sent, bytes)}, totals
TROUBLE: Final = 21  # problem: a value could not be sent.
LOST: Final = 22  # In place of a call's number, the peer whose link broke; then why.

# The driver's requests outside any call, and the answer to HOLD and FETCH.
HOLD: Final = 23  # resident array, boxed array
FETCH: Final = 24  # resident array
DROP: Final = 25  # resident array
UNLOAD: Final = 26  # program key
ANSWER: Final = 27  # boxed array or None, problem or None, totals
