"""Samples and finished runs at full detail, as Parquet files in a folder or an object store.

Only `opening` can be imported without pyarrow.
"""
