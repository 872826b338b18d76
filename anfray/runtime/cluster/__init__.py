"""The Ray engine. Ray places, starts and watches the actors; direct links between them carry the work.

engine, remote_call   The driver: loads programs, supplies inputs, runs host actions, gathers results.
coordinator, schedule The VM, and the decisions about what each device is told.
worker, device_call   A device: runs Externals in the order given and sends values straight to its peers.
protocol              Every message, in the order of a call.
hub, links, wire      Who reads the sockets, how frames and shared memory travel, how values are spelt.
handshake             Listening, connecting, and keeping strangers out.
session, actors       Starting or joining Ray, and placing actors. Only these import Ray.
"""
