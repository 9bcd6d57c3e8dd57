"""Is the record whole? These cover the whole run, whichever version is judged, and cannot be turned off."""
