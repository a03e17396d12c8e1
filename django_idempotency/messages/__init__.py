"""What happens to a message in the outbox: packing it for its queue, sending it, and the relay."""
