collect_ignore = ["cases"]  # they change torch for good, so they run in a process of their own
