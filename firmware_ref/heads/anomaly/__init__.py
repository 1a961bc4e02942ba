"""The anomaly detector: measure each channel, hold that against its normal range, and alarm.

The matrix products are in integers. The rest is in float32, whose range lets a mean move over
months. It is the same on every runtime, because no product that rounds feeds a sum, and nothing
decays towards 0.
"""

from firmware_ref.heads.anomaly.head import Monitor

__all__ = ["Monitor"]
