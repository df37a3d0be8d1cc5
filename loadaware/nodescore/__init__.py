"""NodeScore objects: their schema, their status, and the writer."""
