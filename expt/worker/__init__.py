"""What runs in and beside a rank."""
