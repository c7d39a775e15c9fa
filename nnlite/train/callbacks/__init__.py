"""What happens around the loop, one job a file."""
