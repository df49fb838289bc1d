"""What happens after a reply: reviews, the drift test and alerts. None of it can touch a reply."""
