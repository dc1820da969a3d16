"""Recording runs, and what is done with the records: replay, comparison and sharing."""
