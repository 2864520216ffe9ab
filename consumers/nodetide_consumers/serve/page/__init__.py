"""The web page. `static/` is served as it is, and asks the HTTP API for everything that it shows."""
