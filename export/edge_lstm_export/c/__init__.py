"""The C generator: `plan` fuses ops, `loops` and `dense` write them, `source` joins them."""
