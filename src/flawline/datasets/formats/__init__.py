"""One reader for each label format. Each hands what it finds to a `Collector`."""
