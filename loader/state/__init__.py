"""What a loader saves of its settings, to check a resume or to replay a sample."""
