"""The direct links between the driver and the actors.

protocol     The messages that only Ray's transport needs, and how all messages are spelt.
connections  Who reads the sockets.
links        How frames and shared memory travel.
handshake    Listening, connecting, and keeping strangers out.
"""
