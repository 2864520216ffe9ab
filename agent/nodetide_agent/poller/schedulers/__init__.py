"""Batch systems, each translated to the model in `nodetide_schemas.scheduler`."""
