"""Reading YAML into plain values, with the line of every key for error messages."""
