"""From overrides to frozen, validated trials."""
