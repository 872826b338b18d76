"""The transport over Ray. Ray places, starts and watches the actors; direct links between them carry the work.

transport           Keeps actors and programs ready, and tries again when an actor is lost.
line                One attempt's messages.
residents, backups  Arrays that stay on devices, and how they are made again after a loss.
router              Sorts messages, and turns the actors' reports into events.
session, actors     Starting or joining Ray, and starting actors.
placement           The node and the cores of each device.
deaths              Why an actor was lost.
watchdog            Notices an actor that is stopped but not dead.
roles/              What runs in the actors.
network/            The links between them.
"""
