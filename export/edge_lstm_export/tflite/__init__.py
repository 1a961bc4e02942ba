"""The TFLite back end."""
