"""From records to statistics, findings and the next launch. Pure."""
