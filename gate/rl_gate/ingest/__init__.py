"""From bytes to Evidence: find the files, scan them into summaries, and settle which lines count."""
