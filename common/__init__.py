"""What the webhook, the labeler and the commands share: credentials, API calls and logging."""
