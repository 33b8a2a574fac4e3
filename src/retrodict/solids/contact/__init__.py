"""Incremental potential contact (IPC; Li et al. 2020, doi:10.1145/3386569.3392425).

Contact is ordinary energies, `barrier.py` and `friction.py`, on a dynamic connectivity. Read
`energies.py` (`rd.Contact`) first. `detection.py` finds the pairs in contact and bounds each step,
with a bounding volume hierarchy (`bvh.py`) and continuous collision detection (`native/ccd.py`).
"""
