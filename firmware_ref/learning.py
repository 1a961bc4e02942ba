"""The states through which a detector is told to learn a new normal, and in which it keeps it.

A caller puts a number of steps in `LEARN`. Each step counts it down.
"""

LEARN, STEPS_LEARNT = "learn", "steps_learnt"
LEARNT_CENTRE, LEARNT_STRETCH = "learnt_centre", "learnt_stretch"
DRIFT, RECENT_LEVEL = "drift", "recent_level"
# They describe the machine and not the moment, so they outlast a long gap in the readings.
LASTING = (LEARN, STEPS_LEARNT, LEARNT_CENTRE, LEARNT_STRETCH, DRIFT, RECENT_LEVEL)
MOST_STEPS = 1 << 24  # float32 counts no further
