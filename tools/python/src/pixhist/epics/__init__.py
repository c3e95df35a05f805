"""pixhistd at a beamline.

`python -m pixhist epics` serves a daemon over PVAccess, and needs the extra `epics`.
`pixhist.epics.device` has the ophyd-async device for those PVs, and needs the extra `bluesky`.
"""
