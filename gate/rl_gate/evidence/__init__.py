"""From sources to Evidence: scan bytes into summaries, merge them, and settle what is current."""
