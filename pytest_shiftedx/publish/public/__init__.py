"""The public export. It is built from an allow-list of fields and values, so a new field stays private."""
