"""`compare --html`: one page that answers "can I ship the int8 model?"."""
