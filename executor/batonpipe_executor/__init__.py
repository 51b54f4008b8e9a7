"""The engine under batonpipe: graphs, plans, scheduling, checkpoints and devices.

It knows no media and never imports `batonpipe`. Programs import its public names from
`batonpipe`; the modules here may change between releases.
"""
