"""The station's HTTP side: routes, the checks on each request, and the page."""
