"""The HTTP server: metrics, the JSON API and the web page over live state, and the state topic."""
