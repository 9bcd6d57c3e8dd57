"""What `push` and `status` do as clients of the service."""
