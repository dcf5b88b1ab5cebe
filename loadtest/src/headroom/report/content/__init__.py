"""What every report says, as plain text for each format to escape."""
