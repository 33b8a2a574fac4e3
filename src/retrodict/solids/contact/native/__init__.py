"""Native loops of collision detection: `bvh.py` calls on `distances.py` and `ccd.py`."""
