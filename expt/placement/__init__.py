"""From a topology and a request to rank plans. Pure."""
