"""The part of the hook that knows no library: it records calls and sends them."""
