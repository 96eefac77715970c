"""One raw trace to one `Trace`: a list of stages over one draft.

`reading` asks the readers for the raw trace. `stages` lists what follows for a recording, and
`export_stages` for an export. The other files each do the work of a stage or two.
"""
