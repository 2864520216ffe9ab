"""The checks of `nodetide doctor`. They change nothing."""
