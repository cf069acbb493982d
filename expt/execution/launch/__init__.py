"""One launch, as its job sees it: coordinating the ranks, and making the record."""
