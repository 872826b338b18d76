"""The Ray engine. Ray places, starts and watches the actors; direct links between them carry the work.

In the driver:
    engine               Loads programs, and runs a call again when an actor is lost.
    remote_call, supply  One attempt at a call: its inputs, host actions, checkpoints and results.
    residents, backups   Arrays that stay on devices, and how they are made again after a loss.
    post                 Sorts messages, and turns the actors' reports into events.
    session, actors      Starting or joining Ray, and placing actors.
    watchdog             Notices an actor that is stopped but not dead.
In the actors, which do not import Ray:
    peer                 What they all have.
    coordinator          The VM. `schedule` decides what each device is told.
    worker, device_call  A device runs Externals in the order given, and sends `values` straight to its peers.
Between them:
    protocol             Every message, in the order of a call.
    hub, links           Who reads the sockets, and how frames and shared memory travel.
    handshake            Listening, connecting, and keeping strangers out.
"""
