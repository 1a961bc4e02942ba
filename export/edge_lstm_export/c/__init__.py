"""The C generator: `plan` fuses ops into loops, `loops` and `dense` write them, `source` joins them."""
